"""Pick the lines of a failed program's output that say why it failed."""

from __future__ import annotations

import re
from collections import deque

_ERROR = re.compile(
    r"(: (fatal |catastrophic )?error\b|^error(\[\w+\])?:|^CMake Error|: ERROR: "
    r"|undefined reference|multiple definition|^nvcc fatal|^ptxas (fatal|error))"
)
_FRAME = re.compile(r'(\s*)File "(.*)", line \d+')
_AROUND_FRAMES = re.compile(
    r"\s*(Traceback \(most recent call last\):|During handling of the above|The above exception)"
)
# The frames of the import system and of vbuild's own programs say nothing about the project.
_OWN_FRAME = re.compile(r"<frozen |/importlib/|^/opt/vbuild/|/pyproject_hooks/")
_LINES_AFTER_ERROR, _MOST_LINES, _LONGEST_LINE = 3, 24, 300


class Excerpt:
    """Keeps a compiler's first errors, the last lines, and only the last frame of a traceback."""

    def __init__(self, text: str = "") -> None:
        self.first_errors: list[str] = []
        self._last: deque[str] = deque(maxlen=_MOST_LINES + 6)
        self._context = 0
        self._frame: list[str] = []
        self._frame_indent: str | None = None
        self._skips_frame = False
        for line in text.splitlines():
            self.read(line)

    def read(self, line: str) -> None:
        line = line.rstrip()[:_LONGEST_LINE]
        if frame := _FRAME.match(line):
            self._frame_indent, self._skips_frame = frame[1], bool(_OWN_FRAME.search(frame[2]))
            self._frame = self._frame if self._skips_frame else [line]
        elif self._frame_indent is not None and line.startswith(f"{self._frame_indent} "):
            self._frame += [] if self._skips_frame else [line]
        elif line and not _AROUND_FRAMES.match(line):
            self._last.extend([*self._frame, line])
            self._frame, self._frame_indent = [], None
            if _ERROR.search(line):
                self._context = 1 + _LINES_AFTER_ERROR
            if self._context and len(self.first_errors) < _MOST_LINES:
                self._context -= 1
                self.first_errors.append(line)

    @property
    def last_lines(self) -> list[str]:
        return [*self._last, *self._frame]

    @property
    def lines(self) -> list[str]:
        """The last lines, after the first errors if those have scrolled away."""
        last, first = self.last_lines, self.first_errors[: _MOST_LINES // 2]
        return [*first, "...", *last[-8:]] if first and first[0] not in last else last
