"""Text to nodes, by BuildKit's rules and without losing a character."""

import re
from functools import lru_cache

from vbuild.core.dockerfile.arguments import read_declarations, read_json
from vbuild.core.dockerfile.directives import Directives
from vbuild.core.dockerfile.errors import ParseError
from vbuild.core.dockerfile.flags import read_flags
from vbuild.core.dockerfile.heredocs import read_heredocs
from vbuild.core.dockerfile.lines import (
    ASCII_SPACE,
    SPACE,
    Line,
    LineReader,
    LogicalLine,
    read_logical_line,
    skip,
)
from vbuild.core.dockerfile.nodes import Blank, Dockerfile, Instruction, Node
from vbuild.core.dockerfile.stages import split_stages
from vbuild.core.dockerfile.validate import validate
from vbuild.core.errors import InputError

_BLANK = re.compile(f"[{ASCII_SPACE}]")


def parse(text: str, name: str = "Dockerfile") -> Dockerfile:
    """Parse `text`, or raise InputError. `name` is what messages call the file.

    To keep every byte, decode the file as UTF-8 with `errors="surrogateescape"` and without
    newline translation.
    """
    try:
        return _parse(text, name)
    except ParseError as error:
        raise InputError(error.message, where=f"{name}:{error.line}", hint=error.hint) from None


# A rendered file is parsed to lock its mounts, and again to check them.
@lru_cache(maxsize=4)
def _parse(text: str, name: str) -> Dockerfile:
    if "\n" not in text.rstrip() and "\r" in text.rstrip():
        message = "its lines end in CR alone, so BuildKit reads them as one"
        raise ParseError(message, 1, "Save it with LF line ends.")
    reader = LineReader(text)
    directives = Directives()
    nodes = tuple(_read_node(line, reader, directives) for line in reader)
    instructions = [node for node in nodes if isinstance(node, Instruction)]
    if not instructions:
        raise ParseError("the file has no instructions", 1, "A Dockerfile needs at least a FROM.")
    dockerfile = Dockerfile(name, nodes, directives.escape, *split_stages(instructions))
    if directives.standard_frontend:
        validate(dockerfile)
    return dockerfile


def _read_node(line: Line, reader: LineReader, directives: Directives) -> Node:
    if node := directives.read(line) or line.as_comment():
        return node
    if line.is_blank:
        return Blank(line.raw, line.number)
    return _read_instruction(line, reader, directives.escape)


def _read_instruction(first: Line, reader: LineReader, escape: str) -> Instruction:
    start = reader.offset - len(first.raw)
    source = read_logical_line(first, reader, escape)
    instruction, rest = _split(source, 0, escape)
    if instruction.keyword == "ONBUILD" and instruction.arguments:
        instruction = instruction._replace(trigger=_trigger(source, rest, escape))
    heredocs = read_heredocs(instruction, source.text, reader)
    trigger = instruction.trigger
    return instruction._replace(
        raw=reader.text[start : reader.offset],
        line=first.number,
        end_line=reader.number,
        heredocs=heredocs,
        comments=source.comments,
        trigger=trigger._replace(end_line=reader.number, heredocs=heredocs) if trigger else None,
    )


def _split(source: LogicalLine, position: int, escape: str) -> tuple[Instruction, int]:
    """The instruction that starts at `position`, and where its arguments start."""
    text = source.text.rstrip(SPACE)
    start = skip(text, position, SPACE)
    blank = _BLANK.search(text, start)
    keyword_end = blank.start() if blank else len(text)
    keyword = text[start:keyword_end].upper()
    flags, flags_end = read_flags(source, keyword_end, escape)
    rest = skip(text, flags_end, SPACE)
    line = source.line_at(start)
    instruction = Instruction(
        raw="",
        line=line,
        end_line=line,
        keyword=keyword,
        flags=flags,
        arguments=text[rest:],
        json=read_json(keyword, text[rest:], line),
        declarations=read_declarations(keyword, source, rest, escape),
    )
    return instruction, rest


def _trigger(source: LogicalLine, position: int, escape: str) -> Instruction:
    trigger, _ = _split(source, position, escape)
    if trigger.keyword in ("FROM", "MAINTAINER", "ONBUILD"):
        raise ParseError(
            f"ONBUILD cannot defer {trigger.keyword}", trigger.line, "Remove the ONBUILD."
        )
    return trigger
