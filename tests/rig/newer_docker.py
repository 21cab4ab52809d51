"""The engine of Debian's testing suite. Only `make test-engines` needs it, because it moves."""

from pathlib import Path

from . import debian
from .parts import Part


def _docker(folder: Path) -> None:
    debian.unpack(folder, "testing", "containerd", "docker.io", "tini-static")
    # That suite's runc needs a newer glibc than the host may have.
    debian.unpack(folder, debian.host_suite(), "runc")


NEWER_DOCKER = Part("docker-newer", _docker)
