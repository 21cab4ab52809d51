"""Text to instructions, by BuildKit's rules. Each one knows its place in the text."""

import re
from functools import lru_cache

from vbuild.core.dockerfile.arguments import read_declarations, read_flags, read_json
from vbuild.core.dockerfile.heredocs import read_heredocs
from vbuild.core.dockerfile.lines import ASCII_SPACE, SPACE, Line, LineReader, LogicalLine, skip
from vbuild.core.dockerfile.nodes import Dockerfile, Instruction, ParseError
from vbuild.core.dockerfile.stages import split_stages
from vbuild.core.dockerfile.validate import validate
from vbuild.core.errors import InputError

_DIRECTIVE = re.compile(rf"#[{SPACE}]*([A-Za-z]+)[ \t\f\r]*=(.+)")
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
    directives = _read_directives(text)
    escape = directives.get("escape", "\\")
    reader = LineReader(text)
    instructions = tuple(
        _read_instruction(line, reader, escape) for line in reader if not line.is_blank_or_comment
    )
    if not instructions:
        raise ParseError("the file has no instructions", 1, "A Dockerfile needs at least a FROM.")
    dockerfile = Dockerfile(name, text, escape, instructions, *split_stages(instructions))
    # `# syntax=` may hand the file to another frontend, which has rules of its own.
    if "syntax" not in directives or "docker/dockerfile" in directives["syntax"]:
        validate(dockerfile)
    return dockerfile


def _read_directives(text: str) -> dict[str, str]:
    """Return the parser directives by name. The first line that is not one ends them."""
    directives: dict[str, str] = {}
    for line in LineReader(text):
        match = _DIRECTIVE.match(line.content.lstrip(SPACE))
        if match is None or match[1].lower() not in ("syntax", "escape", "check"):
            break
        name, value = match[1].lower(), match[2].strip(ASCII_SPACE)
        if name in directives:
            raise ParseError(f"the {name} directive is given twice", line.number, "Remove one.")
        if name == "escape" and value not in ("\\", "`"):
            hint = "Use a backslash or a backtick."
            raise ParseError(f"{value!r} cannot be the escape character", line.number, hint)
        directives[name] = value
    return directives


def _read_instruction(first: Line, reader: LineReader, escape: str) -> Instruction:
    start = reader.offset - len(first.raw)
    source = reader.continued(first, escape)
    instruction, rest = _split(source, 0, escape)
    trigger = None
    if instruction.keyword == "ONBUILD" and instruction.arguments:
        trigger, _ = _split(source, rest, escape)
        if trigger.keyword in ("FROM", "MAINTAINER", "ONBUILD"):
            hint = "Remove the ONBUILD."
            raise ParseError(f"ONBUILD cannot defer {trigger.keyword}", trigger.line, hint)
    heredocs = read_heredocs(trigger or instruction, source.text, reader, instruction.line)
    return instruction._replace(
        line=first.number,
        trigger=trigger,
        heredocs=heredocs,
        raw=reader.text[start : reader.offset],
        start=start,
        end_line=reader.number,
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
        line=line,
        keyword=keyword,
        flags=flags,
        arguments=text[rest:],
        json=read_json(keyword, text[rest:], line),
        declarations=read_declarations(keyword, source, rest, escape),
    )
    return instruction, rest
