"""Builds in the fenced code blocks of a Markdown file."""

import re
from collections.abc import Iterator

from vbuild.commands.lint.builds import Build, builds_in
from vbuild.commands.lint.shell import commands

# Match fences at any indentation, because lists, quotes and MkDocs tabs all indent their blocks. A
# CommonMark parser would treat a block in an MkDocs tab as indented code.
_FENCE = re.compile(r"([ \t>]*)(`{3,}|~{3,})[ \t{.]*([-\w]*)(.*)")
_SHELLS = {"", "bash", "sh", "shell", "zsh", "console", "shell-session", "terminal", "text"}
_PROMPT = re.compile(r"[ \t]*[$>] ")


def markdown_builds(text: str) -> Iterator[Build]:
    for language, line, block in _blocks(text):
        if language.lower() in _SHELLS:
            script = "\n".join(_without_prompt(row) for row in block)
            yield from builds_in(list(commands(script, line)), {})


def _without_prompt(row: str) -> str:
    prompt = _PROMPT.match(row)
    return row[prompt.end() :] if prompt else row


def _blocks(text: str) -> Iterator[tuple[str, int, list[str]]]:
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
