"""What a parsed Dockerfile is made of.

Lines count from 1, and offsets index the whole text. Variables are never expanded.
These are named tuples because they cost far less to import than dataclasses.
"""

from collections.abc import Iterable
from typing import NamedTuple


class ParseError(Exception):
    """An error with a line number but no file name. `parse` turns it into an InputError."""

    def __init__(self, message: str, line: int, hint: str) -> None:
        super().__init__(message)
        self.message = message
        self.line = line
        self.hint = hint


class Flag(NamedTuple):
    """`--name=value`, with its quotes and escapes taken off."""

    name: str
    value: str | None
    line: int
    end: int  # just past its last character, which may be lines further down
    appendable: bool  # text inserted at `end` extends the value and changes nothing else


class Declaration(NamedTuple):
    """One name of an ARG, ENV or LABEL. The value keeps its quotes."""

    name: str
    value: str | None
    line: int


class Heredoc(NamedTuple):
    name: str
    body: str  # as written: with its line ends and leading tabs, without the terminator


class Instruction(NamedTuple):
    """One instruction. `raw` holds its continuation lines and heredocs too."""

    line: int
    keyword: str  # in upper case
    flags: tuple[Flag, ...]
    arguments: str  # what follows the flags, with continued lines joined
    json: tuple[str, ...] | None  # the arguments, if they are in JSON form
    declarations: tuple[Declaration, ...]
    trigger: "Instruction | None" = None  # what an ONBUILD defers; has none of the fields below
    heredocs: tuple[Heredoc, ...] = ()
    raw: str = ""
    start: int = 0  # the offset of `raw`
    end_line: int = 0

    def flag_values(self, name: str) -> list[str]:
        return [flag.value or "" for flag in self.flags if flag.name == name]


class Stage(NamedTuple):
    number: int  # from 0, as `COPY --from` counts
    name: str | None  # in lower case
    base: str
    parent: int | None  # the earlier stage that `base` names
    instructions: tuple[Instruction, ...]  # its FROM comes first


class Dockerfile(NamedTuple):
    name: str
    text: str
    escape: str
    instructions: tuple[Instruction, ...]
    preamble: tuple[Instruction, ...]  # the global ARGs, before the first FROM
    stages: tuple[Stage, ...]

    @property
    def declared(self) -> set[str]:
        """The names of its ARGs."""
        arguments = (node for node in self.instructions if node.keyword == "ARG")
        return {declaration.name for node in arguments for declaration in node.declarations}

    def with_insertions(self, insertions: Iterable[tuple[int, str]]) -> str:
        """Return the text with each addition at its offset, and every other character kept."""
        pieces, done = [], 0
        for offset, addition in sorted(insertions):
            pieces += [self.text[done:offset], addition]
            done = offset
        return "".join([*pieces, self.text[done:]])
