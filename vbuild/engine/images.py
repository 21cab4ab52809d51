"""The images in an engine's own store."""

import json
from collections.abc import Sequence
from contextlib import suppress

from vbuild.engine.client import Refusal, ask
from vbuild.errors import EngineError

_QUICK_SECONDS = 20


def store_of(docker: Sequence[str]) -> str | None:
    """Return the engine's image store, "containerd" or "classic", or None if it is unreachable."""
    with suppress(Refusal, EngineError, ValueError):
        info = json.loads(ask(docker, "info", "--format={{json .}}", seconds=_QUICK_SECONDS))
        if not info.get("ServerErrors"):
            is_containerd = "io.containerd.snapshotter" in str(info.get("DriverStatus"))
            return "containerd" if is_containerd else "classic"
    return None


def exists(docker: Sequence[str], image: str) -> bool:
    try:
        ask(docker, "image", "inspect", "--format={{.Id}}", image, seconds=_QUICK_SECONDS)
    except (Refusal, EngineError):
        return False
    return True


def names(docker: Sequence[str], condition: str) -> list[str]:
    """List the images that match a docker filter. An untagged image is listed by its id."""
    form = '--format={{if eq .Tag "<none>"}}{{.ID}}{{else}}{{.Repository}}:{{.Tag}}{{end}}'
    return ask(docker, "image", "ls", f"--filter={condition}", form).split()


def remove(docker: Sequence[str], image: str) -> bool:
    try:
        ask(docker, "image", "rm", image, seconds=None)
    except Refusal:
        return False
    return True
