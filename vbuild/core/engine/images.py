"""The images in an engine's own store."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vbuild.core.engine.client import Refusal, ask
from vbuild.core.errors import EngineError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_QUICK_SECONDS = 20
# The defaults of the containerd that runs as a system service.
_CONTAINERD_SOCKET = Path("/run/containerd/containerd.sock")
_CONTAINERD_CONFIG = Path("/etc/containerd/config.toml")
_CONTAINERD_ROOT = "/var/lib/containerd"


def _info(docker: Sequence[str]) -> Any:
    """Return the answer of `docker info`, or None if there is none."""
    try:
        return json.loads(ask(docker, "info", "--format={{json .}}", seconds=_QUICK_SECONDS))
    except (Refusal, EngineError, ValueError):
        return None


def store_of(docker: Sequence[str]) -> str | None:
    """Return the engine's image store, "containerd" or "classic", or None if it is unreachable."""
    info = _info(docker)
    if info is None or info.get("ServerErrors"):
        return None
    is_containerd = "io.containerd.snapshotter" in str(info.get("DriverStatus"))
    return "containerd" if is_containerd else "classic"


def containerd_folder(docker: Sequence[str]) -> Path | None:
    """Return the folder of the system's containerd, if this machine's engine uses that one.

    An engine that starts a containerd of its own keeps that one's data in the engine's folder.
    """
    if (info := _info(docker)) is None:
        return None
    if address := (info.get("Containerd") or {}).get("Address"):
        is_systems = Path(address).resolve() == _CONTAINERD_SOCKET.resolve()
    else:
        # Before Docker 27 the engine does not say. It takes the system's if that one is running.
        is_rootless = "name=rootless" in (info.get("SecurityOptions") or [])
        is_systems = not is_rootless and os.path.lexists(_CONTAINERD_SOCKET)
    if not is_systems:
        return None
    try:
        config = tomllib.loads(_CONTAINERD_CONFIG.read_text("utf-8"))
    except (OSError, ValueError):
        config = {}
    return Path(config.get("root") or _CONTAINERD_ROOT)


def exists(docker: Sequence[str], image: str) -> bool:
    try:
        ask(docker, "image", "inspect", "--format={{.Id}}", image, seconds=_QUICK_SECONDS)
    except (Refusal, EngineError):
        return False
    return True


def names(docker: Sequence[str], condition: str) -> list[str]:
    """List the images that match a docker filter. An untagged image is listed by its id."""
    form = '--format={{if eq .Tag "<none>"}}{{.ID}}{{else}}{{.Repository}}:{{.Tag}}{{end}}'
    # Without --all, Docker 29 leaves out untagged images.
    return ask(docker, "image", "ls", "--all", f"--filter={condition}", form).split()


def remove(docker: Sequence[str], image: str) -> bool:
    try:
        ask(docker, "image", "rm", image, seconds=None)
    except Refusal:
        return False
    return True
