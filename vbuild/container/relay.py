"""Pass a program's output on, within BuildKit's limits on a step's log.

Past 200 KiB a second or 2 MiB in all, BuildKit drops what follows, which could be the step's
error. So this drops the program's lines a little before the limit, and keeps its progress.
"""

import sys
import threading
import time

from vbuild.common.protocol.events import BUILD_TOOL_PROGRESS, LogClipped
from vbuild.container.reporting import send

_PER_SECOND = 150 * 2**10
_BUNCH_SECONDS = 0.05
_IN_ALL = 1500 * 2**10
_FOR_PROGRESS = 400 * 2**10


class _Relay:
    def __init__(self) -> None:
        self._began = self._last_progress = time.monotonic()
        self._sent = 0
        self._clipped = False
        self._is_due = threading.Event()

    def __call__(self, line: bytes) -> None:
        now = time.monotonic()
        if self._sent + len(line) > min(_IN_ALL, _PER_SECOND * (int(now - self._began) + 1)):
            if not self._clipped:
                self._clipped = True
                send(LogClipped())
            progress = BUILD_TOOL_PROGRESS.match(line[:30].decode(errors="replace"))
            has_room = now - self._last_progress > 1 and self._sent < _IN_ALL + _FOR_PROGRESS
            if not (progress and has_room):
                return
            line, self._last_progress = f"{progress[0]}\n".encode(), now
        self._sent += len(line)
        sys.stdout.buffer.write(line)
        # BuildKit, buildx and vbuild each do work for every write, so lines are sent in batches.
        if not self._is_due.is_set():
            self._is_due.set()
            threading.Timer(_BUNCH_SECONDS, self.flush).start()

    def flush(self) -> None:
        self._is_due.clear()
        sys.stdout.buffer.flush()


relay = _Relay()
_STEP_BEGAN = time.monotonic()


def with_time(line: bytes) -> bytes:
    """Prepare a line for the step's full log."""
    return b"%7.2f %b" % (time.monotonic() - _STEP_BEGAN, line)
