"""A shell script, a CI file or a Markdown page, read for its builds."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from vbuild.commands.lint.builds import Build, builds_in
from vbuild.commands.lint.files import Kind
from vbuild.commands.lint.ignores import Ignores
from vbuild.commands.lint.shell import commands
from vbuild.commands.lint.workflows import yaml_builds
from vbuild.core.dockerfile.saved import LIMIT_MB
from vbuild.core.errors import InputError
from vbuild.core.text import AS_UTF_8, read_bytes, shown, with_lf

_YAML_LEAD = re.compile(r"^[ \t]*(?:- +)?(?:[\w-]+: +)?(?:([\"'])(.*)\1[ \t]*$)?", re.M)
# Match fences at any indentation, because lists, quotes and MkDocs tabs all indent their blocks. A
# CommonMark parser would treat a block in an MkDocs tab as indented code.
_FENCE = re.compile(r"([ \t>]*)(`{3,}|~{3,})[ \t{.]*([-\w]*)(.*)")
_SHELLS = {"", "bash", "sh", "shell", "zsh", "console", "shell-session", "terminal", "text"}
_PROMPT = re.compile(r"^[ \t]*[$>] ", re.M)


@dataclass(frozen=True)
class Script:
    path: Path
    name: str
    builds: list[Build]
    ignores: Ignores


def read_script(path: Path, kind: Kind, warnings: list[str]) -> Script:
    text, name = with_lf(read_bytes(path, LIMIT_MB).decode("utf-8-sig", "replace")), shown(path)
    if "\0" in text[:4]:
        warnings.append(f"{name} is not checked, because it is not UTF-8. {AS_UTF_8}")
    if "build-arg" not in text:  # every rule is about arguments
        return Script(path, name, [], Ignores(""))
    return Script(path, name, _builds(text, name, kind, warnings), Ignores(text))


def _builds(text: str, name: str, kind: Kind, warnings: list[str]) -> list[Build]:
    if kind is Kind.MARKDOWN:
        return list(_markdown_builds(text))
    if kind is Kind.YAML:
        try:
            return yaml_builds(text, name)
        except InputError as error:  # pipeline templates are often not valid YAML until rendered
            warnings.append(f"{error}, so it is read line by line")
            text = _YAML_LEAD.sub(r"\2", text)
    return list(builds_in(list(commands(text)), {}))


def _markdown_builds(text: str) -> Iterator[Build]:
    for language, line, block in _fenced_blocks(text):
        if language.lower() in _SHELLS:
            script = _PROMPT.sub("", "\n".join(block))
            yield from builds_in(list(commands(script, line)), {})


def _fenced_blocks(text: str) -> Iterator[tuple[str, int, list[str]]]:
    rows = enumerate(text.split("\n"), 1)
    for number, row in rows:
        opener = _FENCE.match(row)
        if opener is None or "`" in opener[4]:
            continue
        block = []
        for _, row in rows:
            closer = _FENCE.match(row)
            if closer and closer[2].startswith(opener[2]) and not closer[3]:
                break
            block.append(row.lstrip(" \t>") if ">" in opener[1] else row)
        yield opener[3], number + 1, block
