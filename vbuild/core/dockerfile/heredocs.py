"""Heredoc markers in an instruction, and the bodies that follow it."""

import re

from vbuild.core.dockerfile.errors import ParseError
from vbuild.core.dockerfile.lines import LineReader
from vbuild.core.dockerfile.nodes import Heredoc, Instruction
from vbuild.core.dockerfile.shell import split_words, unquote

_OPENER = re.compile(r"[0-9]*<<(-?)[ \t\r]*")


def read_heredocs(instruction: Instruction, text: str, reader: LineReader) -> tuple[Heredoc, ...]:
    """Take from `reader` a body for each marker in `text`, the instruction's logical line."""
    if "<<" not in text or not _takes_heredocs(instruction.trigger or instruction):
        return ()
    markers = filter(None, map(_marker, split_words(text)))
    return tuple(_read_body(marker, reader, instruction.line) for marker in markers)


def _takes_heredocs(instruction: Instruction) -> bool:
    return instruction.keyword in ("ADD", "COPY", "RUN") and instruction.json is None


def _marker(word: str) -> Heredoc | None:
    """Return the heredoc that a word opens, without its body, or None if it opens none."""
    opener = _OPENER.match(word)
    if opener is None:
        return None
    written = word[opener.end() :]
    name = unquote(written)
    if not name or "<" in written:
        return None
    expands = _count_quotes(name) == _count_quotes(written)
    return Heredoc(name, body="", line=0, expands=expands, strips_tabs=bool(opener[1]))


def _count_quotes(text: str) -> int:
    return text.count("'") + text.count('"')


def _read_body(marker: Heredoc, reader: LineReader, opened_at: int) -> Heredoc:
    first_line = reader.number + 1
    indent = "\t" if marker.strips_tabs else ""
    body: list[str] = []
    for line in reader:
        if line.content.lstrip(indent) == marker.name:
            return marker._replace(body="".join(body), line=first_line)
        body.append(line.raw)
    raise ParseError(
        f"the heredoc {marker.name!r} never ends",
        opened_at,
        f"End it with a line that holds only {marker.name!r}, with no spaces around it. "
        "If this << is not meant as a heredoc, put it within quotes.",
    )
