"""Instructions grouped by the FROM that they follow."""

import re

from vbuild.core.dockerfile.arguments import split_blanks
from vbuild.core.dockerfile.nodes import Dockerfile, Instruction, ParseError, Stage
from vbuild.core.errors import InputError, did_you_mean

_STAGE_NAME = re.compile(r"[a-z][a-z0-9_.-]*")


def split_stages(
    instructions: tuple[Instruction, ...],
) -> tuple[tuple[Instruction, ...], tuple[Stage, ...]]:
    """The instructions before the first FROM, and the stages."""
    groups: list[list[Instruction]] = [[]]
    for instruction in instructions:
        if instruction.keyword == "FROM":
            groups.append([])
        groups[-1].append(instruction)
    stages = []
    numbers: dict[str, int] = {}
    for number, group in enumerate(groups[1:]):
        base, name = _base_and_name(group[0])
        stages.append(Stage(number, name, base, numbers.get(base.lower()), tuple(group)))
        if name:
            numbers[name] = number
    return tuple(groups[0]), tuple(stages)


def stage_named(dockerfile: Dockerfile, name: str) -> str:
    """Return a stage's name in lower case, as BuildKit knows it. Raise if there is none."""
    names = [stage.name for stage in dockerfile.stages if stage.name]
    if (name := name.lower()) not in names:
        hint = did_you_mean(name, names) or f"Its stages: {', '.join(names)}."
        raise InputError(f'has no stage "{name}"', where=dockerfile.name, hint=hint)
    return name


def _base_and_name(instruction: Instruction) -> tuple[str, str | None]:
    words = split_blanks(instruction.arguments)
    if len(words) == 1:
        return words[0], None
    if len(words) != 3 or words[1].upper() != "AS":
        raise ParseError(
            "FROM takes one image and at most one name",
            instruction.line,
            "Write FROM IMAGE, or FROM IMAGE AS NAME. A comment needs a line of its own.",
        )
    if not _STAGE_NAME.fullmatch(words[2].lower()):
        raise ParseError(
            f"{words[2]!r} cannot name a stage",
            instruction.line,
            "Start with a letter, and go on with letters, digits, '_', '.' or '-'.",
        )
    return words[0], words[2].lower()
