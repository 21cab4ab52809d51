"""The `--name=value` words that follow an instruction's keyword."""

from typing import NamedTuple

from vbuild.core.dockerfile.lines import ASCII_SPACE, SPACE, LogicalLine, skip
from vbuild.core.dockerfile.nodes import Flag


class _Word(NamedTuple):
    text: str
    end: int
    intact: bool  # BuildKit also ends the word at `end`, with no open quote or escape


def read_flags(source: LogicalLine, position: int, escape: str) -> tuple[tuple[Flag, ...], int]:
    """The flags from `position` on, and the position of what follows them."""
    text = source.text.rstrip(SPACE)
    marker = text.find("<<")
    flags = []
    while text.startswith("--", start := skip(text, position, ASCII_SPACE)):
        word = _read_word(text, start, escape)
        position = word.end
        if word.text == "--":
            break
        appendable = word.intact and not _touches_heredoc(text, word.end, marker)
        flags.append(_flag(source, start, word, appendable))
    return tuple(flags), position


def _flag(source: LogicalLine, start: int, word: _Word, appendable: bool) -> Flag:
    name, equals, value = word.text[2:].partition("=")
    return Flag(
        name=name,
        value=value if equals else None,
        line=source.line_at(start),
        start=source.offset_at(start),
        # Map the last character, because the position after it may be on a later line.
        end=source.offset_at(word.end - 1) + 1,
        appendable=appendable,
    )


def _read_word(text: str, position: int, escape: str) -> _Word:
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
        elif char == escape:  # even within single quotes
            escaped = True
        elif char == quote:
            quote = ""
        elif not quote and char in "'\"":
            quote = char
        elif not quote and char in ASCII_SPACE:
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
