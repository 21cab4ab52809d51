"""The programs that the rig runs on the host: the engine, its clients and the registry."""

from pathlib import Path

from . import conda, debian
from .parts import Part
from .shell import copy


def _docker(folder: Path) -> None:
    packages = ["containerd", "docker-buildx", "docker-cli", "docker-registry", "docker.io", "tini"]
    debian.unpack(folder, debian.SUITE, *packages)
    # Debian 13's runc needs a newer glibc than Debian 12 has.
    debian.unpack(folder, debian.host_suite(), "runc")


def _buildx(folder: Path) -> None:
    copy(conda.fetch("docker-buildx=0.34") / "bin/docker-buildx", folder / "docker-buildx")


DOCKER = Part("docker", _docker)
BUILDX = Part("buildx", _buildx)
