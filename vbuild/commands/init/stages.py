"""Which stage of a project's own Dockerfile builds its wheel, and where it leaves that."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vbuild.core.dockerfile import parse
from vbuild.core.dockerfile.nodes import Dockerfile, Stage
from vbuild.core.dockerfile.saved import LIMIT_MB
from vbuild.core.dockerfile.shell import unquote
from vbuild.core.dockerfile.stages import stage_named
from vbuild.core.text import read_text, shown

_BUILDS = re.compile(r"(bdist_wheel|-m +build|pip3? +wheel|uv +build|maturin +build)\b([^;&|\n]*)")
_OUTPUT = re.compile(r" (?:--dist-dir|--outdir|--out-dir|--out|--wheel-dir|-[dow])[= ]+(\S+)")
_DEFAULT_OUTPUT = {"pip": ".", "maturin": "target/wheels"}


def add_stage(
    data: dict[str, Any], root: Path, stage: str | None, wheel_dir: str | None
) -> list[tuple[str, str]]:
    """Add the stage to a manifest's data, and return what to tell the user.

    `stage` and `wheel_dir` are the values of --target and --wheel-dir.
    """
    path = root / data["dockerfile"]
    file = parse(read_text(path, LIMIT_MB), shown(path))
    found = {own.name: folder for own in file.stages if own.name for folder in _outputs(file, own)}
    stage = stage_named(file, stage) if stage else _likeliest(list(found))
    if not stage and not wheel_dir:
        there = f"{' and '.join(found)} each build a wheel" if found else "no stage builds a wheel"
        ask = 'name one in "stage" and "wheel_dir", or the last stage becomes an image'
        return [("check", f"{there}: {ask}")]
    folder = wheel_dir or found.get(stage or "")
    data.update({key: value for key, value in (("stage", stage), ("wheel_dir", folder)) if value})
    if not folder:
        return [("check", f'{stage} becomes an image. For its wheels, add "wheel_dir"')]
    findings = [("stage", f"{stage or 'the last'}, which leaves the wheel in {folder}")]
    if stage and (last := file.stages[-1].name) not in (None, stage):
        data["image"] = {"stage": last}
        findings.append(("image", f'--image builds the last stage, {last}: see "image.stage"'))
    return findings


def _likeliest(names: list[str]) -> str | None:
    """Pick the stage that builds the project's wheel, rather than a dependency or native code."""
    for candidates in (names, [name for name in names if name in ("build", "builder", "wheel")]):
        if len(candidates) == 1:
            return candidates[0]
    return None


def _outputs(file: Dockerfile, stage: Stage) -> Iterator[str]:
    """Yield the output folder of each command that builds a wheel, or "" if it is unknown."""
    chain = [stage]
    while (parent := chain[0].parent) is not None:
        chain.insert(0, file.stages[parent])
    folder = "/"
    for own in chain:
        for instruction in own.instructions:
            if instruction.keyword == "WORKDIR":
                folder = posixpath.join(folder, unquote(instruction.arguments.strip()))
            elif instruction.keyword == "RUN" and own is stage:
                script = "\n".join([instruction.arguments, *(d.body for d in instruction.heredocs)])
                yield from _in_script(script, folder)


def _in_script(script: str, folder: str) -> Iterator[str]:
    for command in _BUILDS.finditer(script):
        moves = re.findall(r"\bcd +([^\s;&|]+)", script[: command.start()])
        named = _OUTPUT.search(command[2])
        default = _DEFAULT_OUTPUT.get(command[1].split()[0].removesuffix("3"), "dist")
        path = posixpath.join(folder, *map(unquote, [*moves, named[1] if named else default]))
        yield "" if {*"$~"} & {*path} else posixpath.normpath(path)
