"""The image registry and the file server, both on loopback."""

import json
import socket
import sys
from pathlib import Path

from .daemon import Daemon
from .programs import DOCKER
from .shell import RigError, write
from .state import STATE, port

WEB_ROOT = STATE / "www"

_FOLDER = STATE / "servers"


def address(service: str) -> str:
    """Where "registry" or "files" listens."""
    return f"127.0.0.1:{port(service)}"


def start() -> None:
    settings = {
        "version": "0.1",
        "log": {"level": "warn", "accesslog": {"disabled": True}},
        "http": {"addr": address("registry")},
        "storage": {
            "filesystem": {"rootdirectory": str(STATE / "registry")},
            "delete": {"enabled": True},
        },
    }
    config = _FOLDER / "registry.yml"
    write(config, json.dumps(settings))
    _start("registry", [f"{DOCKER.path}/usr/bin/docker-registry", "serve", str(config)])

    # The interpreter behind the venv: every checkout then runs the same command.
    server = [str(Path(sys.executable).resolve()), "-m", "http.server", "--bind=127.0.0.1"]
    _start("files", [*server, f"--directory={WEB_ROOT}", str(port("files"))])


def stop() -> None:
    for service in ("files", "registry"):
        Daemon(_FOLDER, service).stop()


def _start(service: str, command: list[str]) -> None:
    daemon = Daemon(_FOLDER, service)
    if daemon.runs(command) and _listens(service):
        return
    daemon.stop()
    if _listens(service):
        raise RigError(
            f"another program listens on {address(service)}. Stop it, or run `make rig-clean` "
            "to let the rig choose other ports."
        )
    daemon.start(command, lambda: _listens(service))


def _listens(service: str) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port(service))) == 0
