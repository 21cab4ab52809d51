"""Physical lines, and the logical lines that continuations make of them."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from vbuild.core.dockerfile.nodes import ParseError

ASCII_SPACE = " \t\n\v\f\r"
# Unicode's White_Space property. Python's str.isspace also accepts U+001C to U+001F.
SPACE = (
    ASCII_SPACE
    + "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000"
    + "".join(map(chr, range(0x2000, 0x200B)))
)
MAX_LINE_BYTES = 65_535


class Line(NamedTuple):
    """A physical line. `content` lacks the line end and the BOM, and begins at `start`."""

    raw: str
    number: int
    content: str
    start: int

    @property
    def is_blank_or_comment(self) -> bool:
        return self.content.lstrip(SPACE)[:1] in ("", "#")


class LogicalLine:
    """Continued lines joined into one. It maps each character back to its place in the file."""

    def __init__(self, pieces: list[tuple[Line, str]]) -> None:
        self.text = "".join(piece for _, piece in pieces)
        self._lines = [line for line, _ in pieces]
        self._starts = [0, *accumulate(len(piece) for _, piece in pieces[:-1])]

    def line_at(self, position: int) -> int:
        return self._lines[self._piece_at(position)].number

    def offset_at(self, position: int) -> int:
        piece = self._piece_at(position)
        return self._lines[piece].start + position - self._starts[piece]

    def _piece_at(self, position: int) -> int:
        return bisect_right(self._starts, position) - 1


class LineReader(Iterator[Line]):
    """Hands out physical lines. Only LF ends one, so `str.splitlines` would be wrong."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.offset = 0
        self.number = 0

    def __next__(self) -> Line:
        start = self.offset
        if start == len(self.text):
            raise StopIteration
        self.offset = self.text.find("\n", start) + 1 or len(self.text)
        self.number += 1
        raw = self.text[start : self.offset]
        _check_length(raw, self.number)
        bom = 1 if start == 0 and raw.startswith("\ufeff") else 0
        return Line(raw, self.number, raw[bom:].rstrip("\r\n"), start + bom)

    def continued(self, first: Line, escape: str) -> LogicalLine:
        """Join `first` with the lines that continue it, passing over comments and blank lines."""
        piece, continues = _cut_continuation(first.content, escape)
        pieces = [(first, piece)]
        while continues and (line := next(self, None)):
            if not line.is_blank_or_comment:
                piece, continues = _cut_continuation(line.content, escape)
                pieces.append((line, piece))
        return LogicalLine(pieces)


def _check_length(raw: str, number: int) -> None:
    # "replace" counts a surrogate as the one byte that it stands for.
    if len(raw.removesuffix("\n").encode(errors="replace")) > MAX_LINE_BYTES:
        raise ParseError(
            f"the line is longer than BuildKit's limit of {MAX_LINE_BYTES:,} bytes",
            number,
            "Continue it over several lines.",
        )


def _cut_continuation(content: str, escape: str) -> tuple[str, bool]:
    trimmed = content.rstrip(" \t")
    # BuildKit looks back one character only, so three escapes do not continue a line either.
    if trimmed.endswith(escape) and not trimmed.endswith(escape * 2):
        return trimmed[:-1], True
    return content, False


def skip(text: str, position: int, characters: str) -> int:
    """The first position from `position` on that holds none of `characters`."""
    while position < len(text) and text[position] in characters:
        position += 1
    return position
