"""The log that observer.c writes, and the requests that an observed process can make of it.

An event is three fields, each ended by a zero byte: its kind with the process id, and two texts.
For a file, those are the path as it was given and its real path. A path that was given relative to
a folder is written as FOLDER/./PATH.

The launcher imports this for each compile, so it imports next to nothing.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

READ, WRITE = "r", "w"
FOUND, MISSING = "s", "m"
LISTED, MADE_FOLDER = "l", "d"
# A rename or a hard link. The texts are the old path and the new one.
MOVED, MOVED_FOLDER = "n", "N"
# The first text is the new process or thread.
FORK = "f"
# The texts are the current folder and the command. An ENVIRONMENT event follows.
EXEC, ENVIRONMENT = "x", "e"
# The first text is a marker that the process sent with `request`.
MARK = "!"
# The first text says what the process did that hides its use of files.
BLIND = "?"
# This character ends each word of a command or an environment.
WORD_END = "\x01"

REQUEST = "/vbuild-observer/"
# From here on, this process and its descendants are one compile or link. A name follows.
COMPILE_MARK = "compile/"
UP_TO_DATE_MARK, FAILED_MARK = "up-to-date", "failed"
# The path of the log, for observed processes. It is not set where the build cannot be observed.
LOG_VARIABLE = "VBUILD_TRACE"
SHORTCUT = "/opt/vbuild/observer-shortcut.so"


def request(text: str) -> None:
    """Send a request, as a file look-up that the observer handles before the process continues."""
    os.access(REQUEST + text, os.F_OK)


def start_own_log(path: str) -> None:
    """Make the observer also write the events of this process and its descendants to `path`."""
    request(f"log{path}")


def without_shortcut(env: dict[str, str]) -> None:
    """Change `env` so that every look-up is logged. See shortcut.c."""
    others = [name for name in env.pop("LD_PRELOAD", "").split(":") if name not in ("", SHORTCUT)]
    if others:
        env["LD_PRELOAD"] = ":".join(others)


def flush() -> None:
    request("flush")


def command_digest(command: str) -> str:
    """Hash a command, given as its folder and then its words, each followed by WORD_END."""
    import hashlib

    return hashlib.sha256(os.fsencode(command)).hexdigest()


def events(path: str | os.PathLike[str]) -> Iterator[tuple[str, str, str, str]]:
    """Yield the kind, the process id and the two texts of each complete event."""
    rest = b""
    with open(path, "rb") as file:
        while block := file.read(2**20):
            data = rest + block
            end = len(data)
            for _ in range(data.count(b"\0") % 3 + 1):
                end = data.rfind(b"\0", 0, end)
            rest = data[end + 1 :]
            fields = iter(os.fsdecode(data[:end]).split("\0") if end > 0 else ())
            for head, first, second in zip(fields, fields, fields, strict=True):
                yield head[0], head[1:], first, second
