"""What a parsed Dockerfile is made of.

Lines count from 1, and offsets index the whole text. Variables are never expanded.
These are named tuples because they cost far less to import than dataclasses.
"""

from typing import NamedTuple


class Directive(NamedTuple):
    """`# syntax=`, `# escape=` or `# check=`, at the top of the file."""

    raw: str
    line: int
    name: str  # in lower case
    value: str


class Comment(NamedTuple):
    raw: str
    line: int
    text: str  # without the `#` and the blanks around it


class Blank(NamedTuple):
    raw: str
    line: int


class Flag(NamedTuple):
    """`--name=value`, with its quotes and escapes taken off."""

    name: str
    value: str | None
    line: int
    start: int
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
    line: int  # where the body starts
    expands: bool  # the name has no quotes
    strips_tabs: bool  # `<<-`


class Instruction(NamedTuple):
    """One instruction. `raw` holds its continuation lines and heredocs too."""

    raw: str
    line: int
    end_line: int
    keyword: str  # in upper case
    flags: tuple[Flag, ...]
    arguments: str  # what follows the flags, with continued lines joined
    json: tuple[str, ...] | None  # the arguments, if they are in JSON form
    declarations: tuple[Declaration, ...]
    heredocs: tuple[Heredoc, ...] = ()
    comments: tuple[Comment, ...] = ()  # those between its continued lines
    trigger: "Instruction | None" = None  # what an ONBUILD defers; has no `raw` of its own

    def flag_values(self, name: str) -> list[str]:
        return [flag.value or "" for flag in self.flags if flag.name == name]


Node = Directive | Comment | Blank | Instruction


class Stage(NamedTuple):
    number: int  # from 0, as `COPY --from` counts
    name: str | None  # in lower case
    base: str
    parent: int | None  # the earlier stage that `base` names
    instructions: tuple[Instruction, ...]  # its FROM comes first


class Dockerfile(NamedTuple):
    name: str
    nodes: tuple[Node, ...]
    escape: str
    preamble: tuple[Instruction, ...]  # the global ARGs, before the first FROM
    stages: tuple[Stage, ...]

    @property
    def text(self) -> str:
        """Exactly the text that was parsed."""
        return "".join(node.raw for node in self.nodes)

    @property
    def instructions(self) -> list[Instruction]:
        return [node for node in self.nodes if isinstance(node, Instruction)]

    @property
    def declared(self) -> set[str]:
        """The names of its ARGs."""
        arguments = (node for node in self.instructions if node.keyword == "ARG")
        return {declaration.name for node in arguments for declaration in node.declarations}
