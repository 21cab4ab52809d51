"""The docker client and its buildx plugins."""

import os
from pathlib import Path

from .programs import BUILDX, DOCKER
from .shell import RigError, link
from .state import STATE

# A folder of its own, so that PATH gains the client and none of the daemons.
DOCKER_CLI = STATE / "bin/docker"

_PLUGINS = {
    "0.13": DOCKER.path / "usr/libexec/docker/cli-plugins/docker-buildx",
    "0.34": BUILDX.path / "docker-buildx",
}


def docker_config(buildx: str | None = None) -> Path:
    """A `DOCKER_CONFIG` folder with that buildx: by default `RIG_BUILDX`, else 0.34."""
    version = buildx or os.environ.get("RIG_BUILDX") or "0.34"
    if version not in _PLUGINS:
        raise RigError(f"the rig has no buildx {version}: choose {' or '.join(_PLUGINS)}")
    return STATE / "config" / version


def install() -> None:
    link(DOCKER_CLI, DOCKER.path / "usr/bin/docker")
    for version, plugin in _PLUGINS.items():
        link(docker_config(version) / "cli-plugins/docker-buildx", plugin)
