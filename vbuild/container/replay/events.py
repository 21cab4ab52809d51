"""The events that observe/observer.c sends for one command.

An event is three fields, each ended by a zero byte: its kind with the process's role, and two
texts. The process waits for the answer to an event whose kind is a capital letter.
"""

import os
import socket
from collections.abc import Iterator

from vbuild.container.file_status import Status
from vbuild.container.replay.files import CONTENT, SIZE, TIME, TYPE

# These have a real path and its status. They say how much of it the process saw.
LOOKS = {"t": (TYPE,), "s": (TYPE, SIZE, TIME), "r": (TYPE, SIZE, TIME, CONTENT)}
# A compiler's result does not depend on its files' times. ccache assumes the same.
COMPILERS_LOOKS = {"t": (TYPE,), "s": (TYPE, SIZE), "r": (TYPE, SIZE, CONTENT)}
READ, OPENED_PIPE, WILL_CHANGE, LISTED, OFFERED = "r", "f", "W", "L", "O"
# The texts are the old path and the new one.
WILL_MOVE_FOLDER = "M"
# The texts are a program and a process id. The first kind is for a process that may be a command.
WILL_START, STARTED = "S", "X"
# The first text is the name of an outermost command, a request, or what hides the use of files.
NAME, REQUEST, BLIND = "N", "R", "?"
USED_NETWORK, KILLED, SIGNALLED_ANOTHER = "n", "k", "g"
# The texts are not empty if it failed, and if some of its processes still run.
ENDED = "E"
# The roles. Any other process has "p".
COMPILER, BUILD_TOOL = "c", "b"


def read_events(channel: socket.socket) -> Iterator[tuple[str, str, str, str]]:
    """Yield each event's kind, role and two texts."""
    rest = b""
    while data := channel.recv(2**16):
        data = rest + data
        end = len(data)
        for _ in range(data.count(b"\0") % 3 + 1):
            end = data.rfind(b"\0", 0, end)
        rest = data[end + 1 :]
        fields = iter(os.fsdecode(data[:end]).split("\0") if end > 0 else ())
        for head, first, second in zip(fields, fields, fields, strict=True):
            yield head[0], head[1], first, second


def parse_status(text: str) -> Status | None:
    if not text:
        return None
    mode, links, size, mtime, ctime, inode, target = text.split(" ", 6)
    return Status(int(mode), int(links), int(size), int(mtime), int(ctime), int(inode), target)
