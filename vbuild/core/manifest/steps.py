"""The order of "ci.steps"."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from vbuild.core.errors import did_you_mean
from vbuild.core.manifest.models import CiStep
from vbuild.core.manifest.source import Source

# The parts of vbuild's own pipeline that a step can come after.
WHEELS, IMAGES, PUBLISH = PHASES = ("wheels", "images", "publish")


def job_name(step: str) -> str:
    """Return a step's CI job name. Neither GitHub nor Buildkite allows a dot in one."""
    return "step-" + step.replace(".", "_")


def check_steps(source: Source, steps: Sequence[CiStep]) -> None:
    names = [*PHASES, *(step.name for step in steps)]
    taken = set(map(job_name, PHASES))
    for number, step in enumerate(steps):
        key = ("ci", "steps", number)
        if (own := job_name(step.name).lower()) in taken:
            hint = f"Each step needs a name of its own, other than {', '.join(PHASES)}."
            raise source.error((*key, "name"), f'"{step.name}" is taken', hint)
        taken.add(own)
        for setting, value in (("run", "".join(step.run).strip()), ("after", step.after)):
            if not value:
                raise source.error((*key, setting), "is empty", "Give it a value.")
        for name in step.after:
            if name not in names:
                others = [other for other in names if other != step.name]
                hint = did_you_mean(name, others) or f"Use one of: {', '.join(others)}."
                raise source.error((*key, "after"), f'there is no step "{name}"', hint)
    try:
        in_order(steps)
    except CycleError as error:
        circle = " \u2192 ".join(error.args[1])
        hint = 'Change one "after".'
        raise source.error(("ci", "steps"), f"wait for each other: {circle}", hint) from None


def in_order(steps: Sequence[CiStep]) -> list[CiStep]:
    """Sort the steps so that each comes after those that it waits for."""
    by_name = {step.name: step for step in steps}
    order = TopologicalSorter({step.name: step.after for step in steps}).static_order()
    return [by_name[name] for name in order if name in by_name]
