"""The requests that an observed process can make, and the log that it can ask for.

The launcher imports this for each compile, so it imports next to nothing.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

# An entry of the log is three fields, each ended by a zero byte: one of these kinds, the path as it
# was given, and its real path. A path that was given relative to a folder is FOLDER/./PATH.
READ, WRITE, MISSING = "r", "w", "m"
# The process did something that hides its use of files.
BLIND = "?"

REQUEST = "/vbuild-observer/"
# From here on, this process and its descendants are a compiler. One of the three words follows.
COMPILER = "compiler/"
COMPILE, LINK, PROBE = "compile", "link", "probe"
# This is set for observed processes. See shortcut.c for its value.
VARIABLE = "VBUILD_OBSERVED"


def request(text: str) -> None:
    """Send a request, as a file look-up that the observer handles before the process continues."""
    os.access(REQUEST + text, os.F_OK)


def start_own_log(path: str) -> None:
    """Make the observer log the files of this process and its descendants in `path`."""
    request(f"log{path}")


def flush() -> None:
    request("flush")


def entries(path: str) -> Iterator[tuple[str, str, str]]:
    with open(path, "rb") as file:
        fields = iter(os.fsdecode(file.read()).split("\0"))
    return zip(fields, fields, fields, strict=False)
