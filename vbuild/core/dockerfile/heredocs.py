"""Heredoc markers in an instruction, and the bodies that follow it."""

import re

from vbuild.core.dockerfile.lines import LineReader
from vbuild.core.dockerfile.nodes import Heredoc, Instruction, ParseError
from vbuild.core.dockerfile.shell import split_words, unquote

_MARKER = re.compile(r"[0-9]*<<(?P<strips_tabs>-?)[ \t\r]*(?P<name>.*)")


def read_heredocs(
    instruction: Instruction, text: str, reader: LineReader, opened_at: int
) -> tuple[Heredoc, ...]:
    """Take from `reader` a body for each marker in `text`, the instruction's logical line."""
    takes_heredocs = instruction.keyword in ("ADD", "COPY", "RUN") and instruction.json is None
    if not takes_heredocs or "<<" not in text:
        return ()
    heredocs = []
    for word in split_words(text):
        marker = _MARKER.fullmatch(word)
        if marker and "<" not in marker["name"] and (name := unquote(marker["name"])):
            indent = "\t" if marker["strips_tabs"] else ""
            heredocs.append(Heredoc(name, _read_body(reader, name, indent, opened_at)))
    return tuple(heredocs)


def _read_body(reader: LineReader, name: str, indent: str, opened_at: int) -> str:
    body: list[str] = []
    for line in reader:
        if line.content.lstrip(indent) == name:
            return "".join(body)
        body.append(line.raw)
    raise ParseError(
        f"the heredoc {name!r} never ends",
        opened_at,
        f"End it with a line that holds only {name!r}, with no spaces around it. "
        "If this << is not meant as a heredoc, put it within quotes.",
    )
