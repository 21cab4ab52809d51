"""`docker build` commands, picked out of shell text."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from vbuild.commands.lint.shell import Word, commands

_PROGRAMS = {"docker", "podman", "nerdctl"}
_PRINTERS = {"echo", "printf", "log", "info", "warn", "error", "die", "grep"}
_SWITCHES = {
    *("--check", "--compress", "--debug", "--force-rm", "--layers", "--load", "--no-cache"),
    *("--pull", "--push", "--quiet", "--rm", "--squash", "-D", "-q"),
}
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.S)
# Buildkite writes `$$` to defer an expansion until the step runs.
_VARIABLE = re.compile(r"\$\$?(?:(\w+)|\{(\w+)\}|\{\{ *env\.(\w+) *\}\})")
_ARRAY = re.compile(r"\$\$?\{(\w+)\[@\]\}")
_LONGEST = 1024
_MOST_ITEMS = 200


class Argument(NamedTuple):
    value: str | None  # None if only the running script knows it
    line: int


@dataclass
class Build:
    span: tuple[int, int]
    folder: str = "."
    """The working directory after any `cd`, relative to where the script starts."""
    file: str | None = None
    context: str | None = None
    target: str | None = None
    platform: str = ""
    arguments: dict[str, Argument] = field(default_factory=dict)
    open_ended: bool = False
    """An expansion such as "$@" may add options."""

    def add_argument(self, word: Word) -> None:
        name, equals, value = word.text.partition("=")
        if "$" in name:
            self.open_ended = True
        elif re.fullmatch(r"[\w.-]+", name):
            # Docs write <version> or {version} where the reader is to fill in a value.
            known = equals and value and not re.search(r"[$<{]|\.\.\.", value)
            self.arguments[name] = Argument(value if known else None, word.line)


def constants(assignments: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return the variables that are only ever assigned one literal value."""
    values: dict[str, str] = {}
    for name, value in assignments:
        values[name] = value if values.get(name, value) == value else ""
    return {name: v for name, v in values.items() if 0 < len(v) < _LONGEST and "$" not in v}


def filled(word: Word, values: Mapping[str, str]) -> Word:
    if "$" not in word.text or len(word.text) > _LONGEST:
        return word
    text = _VARIABLE.sub(lambda m: values.get(m[1] or m[2] or m[3], m[0]), word.text)
    return word._replace(text=text) if len(text) <= _LONGEST else word


def builds_in(
    script: list[list[Word]], environment: Mapping[str, str], folder: str = "."
) -> Iterator[Build]:
    """Yield the builds in a script. `environment` has the variables that its CI file sets."""
    assigned = [pair for words in script for pair in _assignments(words)]
    own, hidden = constants(assigned), {name for name, _ in assigned}
    used = {m[1] or m[2] or m[3] for ws in script for w in ws for m in _VARIABLE.finditer(w.text)}
    values = {name: environment[name] for name in used - hidden if name in environment} | own
    arrays: dict[str, list[Word]] = {}
    for words in script:
        span = (words[0].line, words[-1].line)
        if len(words) <= _MOST_ITEMS:  # this limits the memory that one command can take
            words = [item for word in words for item in _spread(word, arrays)]
        words = [filled(word, values) for word in words]
        if not words or _note_array(words, arrays):
            continue
        if words[0].text in ("cd", "pushd", "popd"):
            folder = _moved(folder, words[-1].text if len(words) > 1 else "$")
        for command in (words, *_nested(words)):
            if (start := _options_start(command)) is not None:
                build = Build((span[0], max(span[1], command[-1].line)), folder)
                _read_options(build, command[start:])
                yield build


def _note_array(words: list[Word], arrays: dict[str, list[Word]]) -> bool:
    """If the command assigns an array, store it in `arrays`. Return whether it does."""
    at = next((at for at, word in enumerate(words[:4]) if word.text.endswith("=(")), None)
    if at is None:
        return False
    name, items = words[at].text.removesuffix("=(").removesuffix("+"), words[at + 1 :]
    if name in arrays:
        # Any branch may have run, so keep the argument names but treat the values as unknown.
        items = [
            item._replace(text=re.sub(r"^((?:--build-arg=)?\w+=).*", r"\1$", item.text))
            for item in (*arrays[name], *items)
        ]
    arrays[name] = items if len(items) <= _MOST_ITEMS else [Word("$", words[at].line)]
    return True


def _spread(word: Word, arrays: dict[str, list[Word]]) -> list[Word]:
    match = _ARRAY.fullmatch(word.text)
    return arrays.get(match[1], [word]) if match else [word]


def _assignments(words: list[Word]) -> Iterator[tuple[str, str]]:
    if words[0].text in ("for", "read"):
        yield from ((word.text, "") for word in words[1:])
    for word in words:
        if match := _ASSIGNMENT.fullmatch(word.text):
            yield match[1], "" if match[2] else match[3]
        elif word.text not in ("export", "local", "readonly", "declare", "then", "else", "do", "{"):
            return


def _moved(folder: str, to: str) -> str:
    """Return the folder after a `cd`.

    A computed path becomes ".", as it is nearly always the project's root or the script's folder.
    """
    if "$" in to or to == "-":
        return "."
    return posixpath.normpath(posixpath.join(folder, to))[:_LONGEST]


def _nested(words: list[Word]) -> Iterator[list[Word]]:
    """The commands of `bash -c "..."` and `eval "..."`."""
    for before, word in pairwise(words):
        if before.text in ("-c", "-lc", "-ec", "eval") and " " in word.text:
            yield from commands(word.text, word.line)


def _options_start(words: list[Word]) -> int | None:
    """Return where a build's options start, skipping `sudo`, `retry 3`, `A=1` or a prompt."""
    texts = [word.text for word in words]
    for at, text in enumerate(texts):
        if text in _PRINTERS:
            break
        if text.rpartition("/")[2] in _PROGRAMS:
            at = _past_options(texts, at + 1)
            if texts[at : at + 1] in (["buildx"], ["image"], ["builder"]):
                at = _past_options(texts, at + 1)
            return at + 1 if texts[at : at + 1] in (["build"], ["b"]) else None
    return None


def _past_options(texts: list[str], at: int) -> int:
    while at < len(texts) and texts[at].startswith("-"):
        at += 1 if texts[at] in _SWITCHES or "=" in texts[at] else 2
    return at


def _read_options(build: Build, words: list[Word]) -> None:
    rest = iter(words)
    operands = []
    for word in rest:
        if word.text == "-" or not word.text.startswith("-"):
            operands.append(word.text)
            continue
        name, equals, value = word.text.partition("=")
        if not name.startswith("--") and len(name) > 2:  # -fDockerfile
            name, equals, value = name[:2], "=", word.text[2:]
        if name in _SWITCHES:
            continue
        given = word._replace(text=value) if equals else next(rest, word._replace(text=""))
        if name == "--build-arg":
            build.add_argument(given)
        elif name in ("-f", "--file"):
            build.file = given.text
        elif name == "--target":
            build.target = given.text
        elif name == "--platform":
            build.platform = given.text
    literal = [text for text in operands if not text.startswith("$")]
    build.context = next(reversed(literal or operands), None)
    build.open_ended |= len(operands) != 1
