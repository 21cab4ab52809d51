"""Skip a compile or a link that the backend asks for, if its output is up to date.

setuptools compares only modification times. It misses an edited header or a changed flag, and
otherwise recompiles a whole extension. So it is told to run every command, and this module decides
which to skip. The launcher imports this for each compile, so it imports next to nothing.
"""

from __future__ import annotations

import marshal
import os

from vbuild.container.observe import trace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def remember(scratch: str, digest: str, files: Iterable[str]) -> None:
    """Mark a command as done for as long as `files`, its inputs and outputs, stay unchanged."""
    os.makedirs(f"{scratch}/done", exist_ok=True)
    with open(f"{scratch}/done/{digest}", "wb") as file:
        marshal.dump({path: _stamp(path) for path in files}, file)


def is_up_to_date(scratch: str, command: str) -> bool:
    if not os.access(f"{scratch}/done", os.F_OK):
        return False
    try:
        with open(f"{scratch}/done/{trace.command_digest(command)}", "rb") as file:
            stamps = marshal.loads(file.read())
    except FileNotFoundError:
        return False
    return all(_stamp(path) == old for path, old in stamps.items())
