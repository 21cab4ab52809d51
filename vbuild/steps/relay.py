"""Pass a program's output on, within BuildKit's limits on a step's log.

Past 200 KiB a second or 2 MiB in all, BuildKit drops what follows, and that would include the
step's own last words. So it is the program's lines that are dropped, a little earlier.
"""

import re
import sys
import time

CLIPPED = "[output clipped"
PROGRESS = re.compile(r"\[ *(\d+/\d+|\d+%)\] ")
_PER_SECOND = 150 * 2**10
_IN_ALL = 1500 * 2**10
_FOR_PROGRESS = 400 * 2**10


class _Relay:
    def __init__(self) -> None:
        self._began = self._last_progress = time.monotonic()
        self._sent = 0
        self._clipped = False

    def __call__(self, line: bytes) -> None:
        now = time.monotonic()
        if self._sent + len(line) > min(_IN_ALL, _PER_SECOND * (int(now - self._began) + 1)):
            progress = PROGRESS.match(line[:30].decode(errors="replace"))
            if not self._clipped:
                line, self._clipped = f"{CLIPPED} here, for BuildKit's limit]\n".encode(), True
            elif (
                progress and now - self._last_progress > 1 and self._sent < _IN_ALL + _FOR_PROGRESS
            ):
                line, self._last_progress = f"{progress[0]}\n".encode(), now
            else:
                return
        self._sent += len(line)
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()


relay = _Relay()
