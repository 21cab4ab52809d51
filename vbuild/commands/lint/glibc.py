"""The rule on wheels that are compiled against a newer glibc than a manylinux image has."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from vbuild.commands.lint.dockerfiles import LintedDockerfile, run_commands, span
from vbuild.commands.lint.rules import Rule, Violation, short
from vbuild.core.dockerfile.graph import StageNode
from vbuild.core.dockerfile.nodes import Instruction

HINT = "Compile on a manylinux image, as `vbuild list` shows, and keep this one for the runtime."
_NEW_GLIBC = re.compile(r"ubuntu|-devel\b")
# Enterprise Linux 8 has manylinux_2_28's glibc, also under a CUDA -devel image.
_OLD_GLIBC = re.compile(r"manylinux|(ubi|rockylinux|almalinux|centos|oraclelinux)[-:]?[78]\b")
_MAKES_WHEEL = re.compile(
    r"(\S*/)?(uv run )?(python[\d.]*|\$\S+) (setup\.py .*bdist_wheel|-m (build|pip wheel))"
    r"|(\S*/)?(pip[\d.]* wheel|uv build|maturin build|pyproject-build|vbuild-step build)"
)


def raises_floor(image: str) -> bool:
    return bool(_NEW_GLIBC.search(image.lower())) and not _OLD_GLIBC.search(image.lower())


def message(image: str) -> str:
    return f"a wheel is compiled on {short(image)}, and may need a glibc as new as that image's"


@lru_cache(maxsize=32)
def wheel_runs(linted: LintedDockerfile) -> dict[int, Instruction]:
    """The first RUN that makes a wheel, for each stage that has one."""
    runs: dict[int, Instruction] = {}
    for stage in linted.dockerfile.stages:
        for instruction in stage.instructions:
            if any(map(_makes_wheel, run_commands(instruction))):
                runs.setdefault(stage.number, instruction)
    return runs


def _makes_wheel(words: list[str]) -> bool:
    match = _MAKES_WHEEL.match(line := " ".join(words)[:500])
    only_sdist = "--sdist" in words and "--wheel" not in words
    return bool(match and line[match.end() : match.end() + 1] in ("", " ")) and not only_sdist


def root_stages(graph: Sequence[StageNode]) -> list[int]:
    """Return, for each stage, the stage in its FROM chain that is based on an image."""
    roots: list[int] = []
    for number, node in enumerate(graph):
        roots.append(roots[node.base] if isinstance(node.base, int) else number)
    return roots


def glibc_floor(linted: LintedDockerfile) -> Iterator[Violation]:
    """Report once for each FROM, because that is the line to change."""
    roots = root_stages(linted.graph)
    runs: dict[int, Instruction] = {}
    for number, run in wheel_runs(linted).items():
        runs.setdefault(roots[number], run)
    for root, run in runs.items():
        image = str(linted.graph[root].base)
        start = linted.dockerfile.stages[root].instructions[0]
        if raises_floor(image):
            why = f"{message(image)} (line {run.line})"
            yield Violation(Rule.GLIBC_FLOOR, linted.name, start.line, span(start), why, HINT)
