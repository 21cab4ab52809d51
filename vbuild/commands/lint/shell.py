"""Split shell text into simple commands.

The text is often not valid shell: CI files have `${{ ... }}`, and docs have `<your-tag>` and
unclosed quotes. tree-sitter-bash then loses the words that follow, and shlex knows neither `$(...)`
nor heredocs. This parser never fails. It leaves expansions in their words, so a `$` marks an
unknown value.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_EXPANSION = r"(?P<expansion>\$\{\{[^}\n]*\}{0,2}|\$\{[^}\n]*\}?)|(?P<backticks>`[^`\n]*`)"
_COMMON = rf"(?P<joint>\\[ \t]*\n)|(?P<escape>\\.?)|(?P<open>\$\()|{_EXPANSION}|(?P<quote>\")"
_QUOTED = re.compile(rf'{_COMMON}|(?P<text>[^"\\$`]+|.)', re.S)
_BARE = re.compile(
    rf"{_COMMON}|(?P<single>'[^']*'?)|(?P<blank>[ \t\r]+)"
    r"|<<(?P<heredoc>-?[ \t]*['\"\\]?[A-Za-z_][-\w]*['\"]?)|(?P<redirect>&?[<>]+&?)"
    r"|(?P<end>[\n;&|()])|(?P<text>[^\s\"'\\$`;&|()<>]+|.)",
    re.S,
)
_DEEPEST = 100


class Word(NamedTuple):
    text: str  # without its quotes
    line: int


@dataclass
class _Level:
    """The command being read, at the top or within a `$(...)`."""

    words: list[Word] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)
    line: int = 0
    quoted: bool = False
    redirected: bool = False
    parentheses: int = 0
    in_array: bool = False

    def add(self, text: str, line: int) -> None:
        if not self.parts:
            self.line = line
        self.parts.append(text)

    def end_word(self) -> None:
        if self.parts:
            if not self.redirected:
                self.words.append(Word("".join(self.parts), self.line))
            self.parts, self.redirected = [], False

    def end_command(self) -> Iterator[list[Word]]:
        self.end_word()
        words, self.words = self.words, []
        self.redirected = self.in_array = False
        if words:
            yield words


def commands(text: str, line: int = 1) -> Iterator[list[Word]]:
    """Yield the commands in a text that starts on `line`, without redirections and heredocs.

    An array assignment is yielded as a command: `NAME=(`, followed by the items.
    """
    levels = [_Level()]
    heredocs: list[str] = []
    position = 0
    while token := (_QUOTED if levels[-1].quoted else _BARE).match(text, position):
        level, end = levels[-1], token.end()
        if token[0] == "(" and not level.quoted and level.parts and level.parts[-1].endswith("="):
            level.add("(", line)
            level.end_word()
            level.in_array = True
            level.parentheses += 1
        elif token[0] == "\n" and level.in_array and not level.quoted:
            level.end_word()
        elif token.lastgroup == "end":
            yield from level.end_command()
            if token[0] == "\n":
                end = _after_heredocs(text, end, heredocs)
            elif token[0] == "(":
                level.parentheses += 1
            elif token[0] == ")" and level.parentheses:
                level.parentheses -= 1
            elif token[0] == ")" and len(levels) > 1:
                levels.pop()
        elif token.lastgroup == "open" and len(levels) < _DEEPEST:
            level.add("$()", line)
            levels.append(_Level())
        elif token.lastgroup == "heredoc":
            level.end_word()
            if not level.parentheses or len(levels) == 1:  # $((1 << n)) is a shift
                heredocs.append(token["heredoc"].removeprefix("-").strip(" \t'\"\\"))
        elif token[0].startswith("#") and not level.quoted and not level.parts:
            end = _line_end(text, position)
        else:
            _take(token, level, line)
        line += text.count("\n", position, end)
        position = end
    for level in reversed(levels):
        yield from level.end_command()


def _take(token: re.Match[str], level: _Level, line: int) -> None:
    kind, text = token.lastgroup, token[0]
    if kind == "blank":
        level.end_word()
    elif kind == "redirect":
        if len(level.parts) == 1 and level.parts[0].isdigit():  # the 2 of 2>&1
            level.parts.clear()
        level.end_word()
        level.redirected = True
    elif kind == "quote":
        level.quoted = not level.quoted
        level.add("", line)
    elif kind == "single":
        level.add(text[1:].removesuffix("'"), line)
    elif kind == "escape":
        level.add(text[1:], line)
    elif kind != "joint":
        level.add("$()" if kind == "backticks" else text, line)


def _line_end(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end


def _after_heredocs(text: str, position: int, names: list[str]) -> int:
    for name in names:
        while position < len(text):
            start, position = position, min(_line_end(text, position) + 1, len(text))
            if text[start:position].strip() == name:
                break
    names.clear()
    return position
