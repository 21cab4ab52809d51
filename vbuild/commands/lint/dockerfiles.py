"""A Dockerfile as the rules see it."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import dropwhile
from pathlib import Path

from vbuild.commands.lint.ignores import Ignores
from vbuild.commands.lint.rules import Rule, Violation
from vbuild.commands.lint.shell import commands
from vbuild.core.dockerfile import parse
from vbuild.core.dockerfile.graph import StageNode, stage_graph
from vbuild.core.dockerfile.mounts import CacheMount, cache_mounts
from vbuild.core.dockerfile.nodes import Instruction
from vbuild.core.text import shown

# A heredoc is a script only on its own or after a shell. After any other command it is data.
_RUNS_HEREDOC = re.compile(r"<<\S+$|(<<\S+ +)?(\S*/)?(ba)?sh\b")


class LintedDockerfile:
    def __init__(self, path: Path, text: str) -> None:
        self.name = shown(path)
        self.dockerfile = parse(text, self.name)
        self.mounts = cache_mounts(self.dockerfile)
        self.declared = self.dockerfile.declared
        self.ignores = Ignores(text)

    @cached_property
    def graph(self) -> list[StageNode]:
        return stage_graph(self.dockerfile)

    def violation(
        self, rule: Rule, mount: CacheMount, message: str, hint: str, fixable: bool = False
    ) -> Violation:
        return Violation(
            rule, self.name, mount.line, span(mount.instruction), message, hint, fixable
        )


def span(instruction: Instruction) -> tuple[int, int]:
    return instruction.line, instruction.end_line


def run_commands(instruction: Instruction) -> Iterator[list[str]]:
    """Yield the commands of a RUN in any form, without leading keywords and assignments."""
    run = instruction.trigger or instruction
    if run.keyword != "RUN":
        return
    if run.json is None:
        scripts = [run.arguments]
        if _RUNS_HEREDOC.match(run.arguments):
            scripts += [heredoc.body.replace("\r\n", "\n") for heredoc in instruction.heredocs]
    elif run.json[1:2] == ("-c",):
        scripts = list(run.json[2:3])
    else:
        scripts = []
        if run.json:
            yield list(run.json)
    for script in scripts:
        for words in commands(script):
            if command := list(dropwhile(_is_prefix, (word.text for word in words))):
                yield command


def _is_prefix(word: str) -> bool:
    return "=" in word or word in ("if", "then", "else", "do", "{", "!", "sudo", "env", "time")
