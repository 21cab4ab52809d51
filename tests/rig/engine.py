"""A Docker engine that keeps to its own folders and leaves the host's network alone."""

import json
import os
import socket
import struct
from pathlib import Path

from .client import DOCKER_CLI, docker_config
from .daemon import Daemon
from .parts import Part
from .programs import DOCKER
from .shell import remove, run, write
from .state import SOCKETS

_SETTINGS = {
    "bridge": "none",
    "iptables": False,
    "ip6tables": False,
    "ip-forward": False,
    "ip-masq": False,
    # The classic image store cannot export caches.
    "features": {"containerd-snapshotter": True},
    # A cache that vanished would look like a bug in vbuild.
    "builder": {"gc": {"enabled": False}},
    # systemd would not understand process ids from the engine's namespace.
    "exec-opts": ["native.cgroupdriver=cgroupfs"],
    "shutdown-timeout": 3,
}


class Engine:
    def __init__(self, folder: Path, programs: Part = DOCKER, settings: dict | None = None) -> None:
        """`settings` replace those of the rig's daemon.json."""
        self.folder, self._programs = folder, programs.path
        self._settings = {**_SETTINGS, **(settings or {})}
        self.data_root = folder / "data"
        self._exec_root = SOCKETS / folder.name
        self._socket = self._exec_root / "docker.sock"
        self._daemon = Daemon(folder, "dockerd")

    @property
    def env(self) -> dict[str, str]:
        """The variables that point `docker` and `vbuild` at this engine."""
        return {"DOCKER_HOST": f"unix://{self._socket}", "DOCKER_CONFIG": str(docker_config())}

    def docker(self, *arguments: str | Path) -> str:
        return run(DOCKER_CLI, *arguments, env=self.env)

    def daemon_pid(self) -> int:
        """Its pid file has the id in its own namespace."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self._socket))
            peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return struct.unpack("3i", peer)[0]

    def start(self) -> None:
        """Start the engine unless it runs, and wait until it answers."""
        command = self._command()
        if self._daemon.runs(command) and self._answers():
            return
        self.stop()
        self._exec_root.mkdir(parents=True)
        write(self.folder / "daemon.json", json.dumps(self._settings))
        path = f"{self._programs}/usr/bin:{self._programs}/usr/sbin:{os.environ['PATH']}"
        self._daemon.start(command, self._answers, env={"PATH": path})

    def stop(self) -> None:
        self._daemon.stop()
        remove(self._exec_root)

    def kill(self) -> None:
        """End the engine and its containers with SIGKILL. `start` brings it back."""
        self._daemon.kill()

    def _command(self) -> list[str]:
        # In namespaces of its own, the engine leaves no mount or process behind however it ends.
        namespaces = ["--mount", "--propagation=slave", "--pid", "--mount-proc", "--kill-child"]
        return [
            *("unshare", *namespaces, f"{self._programs}/usr/bin/tini-static", "--"),
            f"{self._programs}/usr/sbin/dockerd",
            f"--config-file={self.folder}/daemon.json",
            f"--data-root={self.data_root}",
            f"--exec-root={self._exec_root}",
            f"--pidfile={self._exec_root}/docker.pid",
            f"--host=unix://{self._socket}",
        ]

    def _answers(self) -> bool:
        with socket.socket(socket.AF_UNIX) as connection:
            # Patient, so that a busy engine is not taken for a dead one.
            connection.settimeout(60)
            try:
                connection.connect(str(self._socket))
                connection.sendall(b"GET /_ping HTTP/1.0\r\n\r\n")
                return b" 200 " in connection.recv(64)
            except OSError:
                return False
