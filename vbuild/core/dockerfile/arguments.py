"""Parse the instruction arguments that have a structure: JSON arrays and `name=value` lists."""

import json
import re
from collections.abc import Iterator
from typing import NoReturn

from vbuild.core.dockerfile.errors import ParseError
from vbuild.core.dockerfile.lines import ASCII_SPACE, SPACE, LogicalLine, skip
from vbuild.core.dockerfile.nodes import Declaration

_TAKE_JSON = {"ADD", "CMD", "COPY", "ENTRYPOINT", "HEALTHCHECK", "RUN", "SHELL", "VOLUME"}
_BLANKS = re.compile(f"[{ASCII_SPACE}]+")


def split_blanks(text: str, maxsplit: int = 0) -> list[str]:
    """Split at blanks, with no regard for quotes."""
    return _BLANKS.split(text, maxsplit=maxsplit) if text else []


def read_json(keyword: str, arguments: str, line: int) -> tuple[str, ...] | None:
    """The strings of the JSON form, or None for the shell form."""
    if keyword == "HEALTHCHECK":
        arguments = "".join(split_blanks(arguments, 1)[1:])  # after CMD
    if keyword not in _TAKE_JSON or not arguments.startswith("["):
        return None
    try:
        # Parse integers as floats, because int() rejects a very long number.
        items = json.loads(arguments, parse_int=float, parse_constant=_not_json)
    except (ValueError, RecursionError):
        return None
    if not all(isinstance(item, str) for item in items):
        raise ParseError(
            f"the JSON form of {keyword} takes only strings",
            line,
            "Put every item in double quotes.",
        )
    return tuple(items)


def _not_json(constant: str) -> NoReturn:
    raise ValueError(f"only Python takes {constant} for JSON")


def read_declarations(
    keyword: str, source: LogicalLine, start: int, escape: str
) -> tuple[Declaration, ...]:
    """What an ARG, ENV or LABEL declares, from position `start` on."""
    if keyword not in ("ARG", "ENV", "LABEL"):
        return ()
    text = source.text.rstrip(SPACE)
    found = [_declaration(word, source.line_at(at)) for at, word in _words(text, start, escape)]
    if keyword == "ARG" or not found:
        return tuple(found)
    if found[0].value is None and len(pair := split_blanks(text[start:], 1)) == 2:
        return (Declaration(pair[0], pair[1], found[0].line),)  # the old `ENV name value`
    for name, value, line in found:
        if value is None:
            raise ParseError(
                f"{keyword} gives {name!r} no value",
                line,
                "Write name=value, with quotes around a value that has spaces.",
            )
    return tuple(found)


def _declaration(word: str, line: int) -> Declaration:
    name, equals, value = word.partition("=")
    return Declaration(name, value if equals else None, line)


def _words(text: str, position: int, escape: str) -> Iterator[tuple[int, str]]:
    while (start := skip(text, position, SPACE)) < len(text):
        position = _word_end(text, start, escape)
        yield start, text[start:position]


def _word_end(text: str, position: int, escape: str) -> int:
    quote = ""
    while position < len(text):
        char = text[position]
        if char == escape and quote != "'":
            position += 1
        elif char == quote:
            quote = ""
        elif not quote and char in "'\"":
            quote = char
        elif not quote and char in SPACE:
            break
        position += 1
    return position
