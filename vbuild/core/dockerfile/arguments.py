"""Parse what follows a keyword and has a structure: flags, JSON arrays and `name=value` lists."""

import json
import re
from typing import NamedTuple, NoReturn

from vbuild.core.dockerfile.lines import ASCII_SPACE, SPACE, LogicalLine, skip
from vbuild.core.dockerfile.nodes import Declaration, Flag, ParseError

_TAKE_JSON = {"ADD", "CMD", "COPY", "ENTRYPOINT", "HEALTHCHECK", "RUN", "SHELL", "VOLUME"}
_BLANKS = re.compile(f"[{ASCII_SPACE}]+")


class _Word(NamedTuple):
    text: str  # without its quotes and escapes
    end: int
    intact: bool  # as a flag, BuildKit also ends it at `end`, with no open quote or escape


def split_blanks(text: str, maxsplit: int = 0) -> list[str]:
    """Split at blanks, with no regard for quotes."""
    return _BLANKS.split(text, maxsplit=maxsplit) if text else []


def read_flags(source: LogicalLine, position: int, escape: str) -> tuple[tuple[Flag, ...], int]:
    """The flags from `position` on, and the position of what follows them."""
    text = source.text.rstrip(SPACE)
    marker = text.find("<<")
    flags = []
    while text.startswith("--", start := skip(text, position, ASCII_SPACE)):
        word = _read_word(text, start, escape, is_flag=True)
        position = word.end
        if word.text == "--":
            break
        name, value = _name_and_value(word.text[2:])
        # Map the last character, because the position after it may be on a later line.
        end = source.offset_at(word.end - 1) + 1
        appendable = word.intact and not _touches_heredoc(text, word.end, marker)
        flags.append(Flag(name, value, source.line_at(start), end, appendable))
    return tuple(flags), position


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
    found, position = [], start
    while (at := skip(text, position, SPACE)) < len(text):
        position = _read_word(text, at, escape, is_flag=False).end
        found.append(Declaration(*_name_and_value(text[at:position]), source.line_at(at)))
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


def _name_and_value(word: str) -> tuple[str, str | None]:
    name, equals, value = word.partition("=")
    return name, value if equals else None


def _read_word(text: str, position: int, escape: str, *, is_flag: bool) -> _Word:
    """Read a flag or a declaration.

    BuildKit's rules for a flag differ in two ways: only ASCII blanks end it, and the escape
    character works even within single quotes.
    """
    blanks = ASCII_SPACE if is_flag else SPACE
    characters = []
    quote = ""
    escaped = split = False
    while position < len(text):
        char = text[position]
        if char > "\x7f" and not quote:
            split = split or _has_blank_byte(char)
        if escaped:
            characters.append(char)
            escaped = False
        elif char == escape and (is_flag or quote != "'"):
            escaped = True
        elif char == quote:
            quote = ""
        elif not quote and char in "'\"":
            quote = char
        elif not quote and char in blanks:
            break
        else:
            characters.append(char)
        position += 1
    return _Word("".join(characters), position, intact=not (quote or escaped or split))


def _has_blank_byte(char: str) -> bool:
    """BuildKit scans flags by the byte, and ends one at 0x85 or 0xA0, as in an `à`."""
    return char in "\udc85\udca0" or any(b in (0x85, 0xA0) for b in char.encode(errors="ignore"))


def _touches_heredoc(text: str, end: int, marker: int) -> bool:
    """Whether appending to a flag could create or rename a heredoc marker.

    BuildKit finds markers by different rules than flags: it uses a backslash as the escape whatever
    `# escape=` says. So the two can disagree on where a word ends.
    """
    return marker >= 0 and (marker < end or text[end - 1] == "\\")
