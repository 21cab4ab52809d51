"""Skip a compile or a link that the backend asks for, if its result is there already.

setuptools goes by times alone. It misses an edited header or a changed flag, and otherwise
compiles a whole extension again. So it is told to run every command, and this decides instead.

The launcher imports this for each compile, so it imports next to nothing.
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
    """`files` are what the command read and wrote, and must be as the last build left them."""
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
