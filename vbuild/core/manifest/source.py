"""A JSON file that remembers the position of each key, so that errors can name the line."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vbuild.core.errors import InputError
from vbuild.core.text import read_json_text, shown

MAX_SIZE_MB = 1
MAX_DEPTH = 32

Key = tuple[str | int, ...]

# An unclosed string matches too, so that no character is ever scanned twice.
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"?|[][{}:,]|[^][{}:,"\s]+', re.DOTALL)


@dataclass(frozen=True)
class Source:
    name: str
    text: str
    data: Any
    spans: dict[Key, tuple[int, int]]

    def where(self, key: Key) -> str:
        """`file:line: key`, at the nearest part of the key that is in the file."""
        known = key
        while known and known not in self.spans:
            known = known[:-1]
        line = _line_at(self.text, self.spans[known][0])
        return f"{self.name}:{line}: {dotted(key)}" if key else f"{self.name}:{line}"

    def error(self, key: Key, message: str, hint: str | None = None) -> InputError:
        return InputError(message, where=self.where(key), hint=hint)


def dotted(key: Key) -> str:
    parts = (
        f".{part}" if str(part).isidentifier() else f"[{json.dumps(part, ensure_ascii=False)}]"
        for part in key
    )
    return "".join(parts).removeprefix(".")


def read_source(path: Path) -> Source:
    return parse_source(read_json_text(path, MAX_SIZE_MB), shown(path))


def parse_source(text: str, name: str) -> Source:
    _check_depth(text, name)
    try:
        # Numbers stay as they were typed: Python 3.10 must never become 3.1.
        data = json.loads(text, parse_float=str, parse_int=str, parse_constant=str)
    except json.JSONDecodeError as error:
        raise _syntax_error(error, name) from error
    return Source(name, text, data, value_spans(text, name))


def value_spans(text: str, name: str) -> dict[Key, tuple[int, int]]:
    """Where each value of a valid JSON text starts and ends."""
    spans: dict[Key, tuple[int, int]] = {}
    key: list[Any] = []
    wants_key = False
    for match in _TOKEN.finditer(text):
        token = match.group()
        if "\\u" in token and re.search("[\0\ud800-\udfff]", json.loads(token)):
            raise InputError(
                "a string holds a NUL or half of a surrogate pair, which no build can be given",
                where=f"{name}:{_line_at(text, match.start())}",
                hint="Remove the \\u escape.",
            )
        if token in ("]", "}"):
            key.pop()
            spans[tuple(key)] = (spans[tuple(key)][0], match.end())
            wants_key = False
        elif token == ",":
            wants_key = isinstance(key[-1], str)
            key[-1] = "" if wants_key else key[-1] + 1
        elif wants_key:
            key[-1], wants_key = json.loads(token), False
            if tuple(key) in spans:
                first = _line_at(text, spans[tuple(key)][0])
                raise InputError(
                    f"{token} is given twice, here and on line {first}",
                    where=f"{name}:{_line_at(text, match.start())}",
                    hint="Keep one of them.",
                )
        elif token != ":":
            spans[tuple(key)] = match.span()
            if token in ("[", "{"):
                wants_key = token == "{"
                key.append("" if wants_key else 0)
    return spans


def _line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def _check_depth(text: str, name: str) -> None:
    depth = 0
    for match in _TOKEN.finditer(text):
        depth += (match.group() in ("[", "{")) - (match.group() in ("]", "}"))
        if depth > MAX_DEPTH:
            raise InputError(
                f"nested deeper than the limit of {MAX_DEPTH} levels",
                where=f"{name}:{_line_at(text, match.start())}",
                hint="Check that this is the file you meant.",
            )


def _syntax_error(error: json.JSONDecodeError, name: str) -> InputError:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    line = error.lineno
    if not error.doc.strip():
        message, hint = "the file is empty", "Delete it and run `vbuild init`."
    elif rest.startswith(("//", "/*", "#")):
        message, hint = "JSON has no comments", "Remove the comment."
    elif (rest.startswith(("]", "}")) and before.endswith(",")) or "trailing comma" in error.msg:
        message, hint = "JSON allows no trailing comma", "Remove the last comma."
        line = line if rest.startswith(",") else _line_at(before, len(before))
    elif rest.startswith(("'", "\u201c", "\u201d", "\u2018")):
        message, hint = f"JSON strings do not start with {rest[0]}", 'Use straight quotes: ".'
    else:
        message = f"not valid JSON at column {error.colno}: {error.msg.removesuffix(' at')}"
        hint = f"The text there is {rest.partition(chr(10))[0][:40]!r}." if rest else ""
    return InputError(message, where=f"{name}:{line}", hint=hint or "The file ends too early.")
