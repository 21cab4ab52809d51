"""Bringing the rig up and down."""

import os
import platform
import ssl
import subprocess
from pathlib import Path

from . import client, conda, debian, downloads, images, parts, servers
from .engine import Engine
from .programs import BUILDX, DOCKER
from .shell import RigError, remove, say
from .state import REPOSITORY, SOCKETS, STATE, locked

_ENGINES = STATE / "engines"
_VENV = REPOSITORY / ".venv/bin"


def up() -> dict[str, str]:
    """Make and start what is missing. Return the variables that put the rig to use."""
    if _another_engine_answers():
        say("using the Docker engine that already runs, and the published images")
        return {"PATH": _path_with(_VENV)}
    _check_host()
    engine = Engine(_ENGINES / "main")
    variables = {"PATH": _path_with(client.DOCKER_CLI.parent, _VENV), **engine.env}
    with locked():
        layers = [layer for image in images.STANDINS.values() for layer in image.layers]
        parts.make_all([*layers, DOCKER, BUILDX, *downloads.parts()])
        client.install()
        variables |= downloads.publish()
        servers.start()
        engine.start()
        images.load(engine, *images.STANDINS)
    say("using a private Docker engine and stand-in images (see docs/testing.md)")
    return variables | {
        "VBUILD_MIRROR": images.mirror(),
        "VBUILD_NETWORK": "host",
        "VBUILD_CA_BUNDLE": _ca_bundle(),
    }


def down() -> None:
    with locked():
        _stop()


def clean() -> None:
    with locked():
        _stop()
        remove(STATE, SOCKETS)


def _stop() -> None:
    for folder in _ENGINES.glob("*"):
        Engine(folder).stop()
    servers.stop()


def _another_engine_answers() -> bool:
    if os.environ.get("DOCKER_HOST", "").startswith(f"unix://{SOCKETS}/"):
        return False
    try:
        probe = subprocess.run(["docker", "version"], capture_output=True, timeout=30, check=False)
    except FileNotFoundError:
        return False
    except subprocess.TimeoutExpired:
        raise RigError("`docker version` hangs: restart or stop that engine") from None
    return probe.returncode == 0


def _check_host() -> None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise RigError("no Docker engine answers, and the stand-in images need Linux on x86_64")
    if os.geteuid() != 0:
        raise RigError("no Docker engine answers, and only root can start a private one")
    debian.host_suite()
    if not BUILDX.path.exists():
        conda.require_micromamba()


def _path_with(*folders: Path) -> str:
    entries = [*map(str, folders), *os.environ["PATH"].split(os.pathsep)]
    return os.pathsep.join(dict.fromkeys(entries))


def _ca_bundle() -> str:
    # Python honours SSL_CERT_FILE here.
    return ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt"
