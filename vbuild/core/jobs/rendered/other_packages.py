"""Give a step the wheels of the repository's other packages that it requires, even indirectly."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from vbuild.common.wheelcheck import WheelError
from vbuild.common.wheelcheck.tags import installs_on
from vbuild.core.engine.solve import Request
from vbuild.core.errors import BuildError, TimeLimitError
from vbuild.core.jobs.job import Job, SkippedError
from vbuild.core.jobs.rendered.wheel import link_into
from vbuild.core.jobs.run import Run
from vbuild.core.plan import Target
from vbuild.core.render import layout, packages

WheelOf = Callable[[str], Path]
"""A function that returns the wheel of one of the repository's distributions, given its name."""


def in_compile_order(group: Sequence[Job]) -> list[Job]:
    """Sort the jobs so that each package comes after its build requirements."""
    run = group[0].run
    needs: dict[str | None, list[str | None]] = {}
    for job in group:
        needed = packages.needed_to_compile(run.manifest, run.project, job.target)
        needs.setdefault(job.target.package, []).extend(needed)
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        circle = " \u2192 ".join(map(run.project.name_of, error.args[1]))
        raise run.manifest.source.error(
            ("packages",),
            f"the build requirements form a cycle: {circle}",
            "Take one out of the other's build requirements.",
        ) from None
    return sorted(group, key=lambda job: order.index(job.target.package))


def resolve(
    run: Run, target: Target, lines: Iterable[str], wheel_of: WheelOf
) -> tuple[list[str], dict[str, Path]]:
    """Split requirements into those to get from an index and other packages' wheels, by name."""
    # Few builds need this, and its imports are slow.
    from vbuild.common.wheelcheck import local_wheels

    markers = local_wheels.linux_markers(target.python, target.arch)
    try:
        found = local_wheels.resolve(lines, run.project.keys, wheel_of, markers)
    except WheelError as error:
        message, _, hint = str(error).partition("\n")
        raise BuildError(message, hint=hint) from error
    found.wheels.pop(run.project.name_of(target.package), None)
    return found.lines, found.wheels


def with_wheels(
    job: Job, request: Request, lines: Iterable[str], wheel_of: WheelOf | None = None
) -> Request:
    """Add the wheels that `lines` require. By default they are those of the job's group."""
    if not job.run.project.others:
        return request
    folder = Path(tempfile.mkdtemp(dir=job.folder), "packages")
    folder.mkdir()
    for wheel in resolve(job.run, job.target, lines, wheel_of or _built_beside(job))[1].values():
        link_into(folder, wheel)
    return request.with_contexts({layout.PACKAGES_STAGE: folder})


def _maker_of(name: str, job: Job) -> tuple[Job, Path]:
    """Return the job that built the wheel of `name` that `job` must install, and that wheel."""
    project, target, group = job.run.project, job.target, job.group
    key = project.keys[name]
    makers = [other for other in group if other.target.package == key]
    for other in sorted(makers, key=lambda other: other.target.python != target.python):
        if isinstance(other.result.error, TimeLimitError):
            raise TimeLimitError(other.result.error.message)
        if other.result.error:
            raise SkippedError(f"it is skipped, because it needs {other.target.name}, which failed")
        for wheel in filter(None, [other.repaired_wheel, *other.result.wheels]):
            is_named = wheel.name.lower().startswith(f"{name.replace('-', '_')}-")
            if (is_named or other.repaired_wheel) and installs_on(
                wheel.name, target.python, target.arch
            ):
                return other, wheel
        if not (other.repaired_wheel or other.result.wheels):
            if any(one.result.error for one in group):
                raise SkippedError(f"it is skipped, because it needs {other.target.name}")
            raise BuildError(
                f"its build needs {name}, which is compiled after it",
                hint=f'Add {name} to its "build_requires", so that vbuild knows the order.',
            )
    if not makers and key in packages.partners(target, job.run.all_targets):
        how = f"Add --package {key}." if key else "Leave out --package."
        raise BuildError(f"it requires {name}, which is not selected", hint=how)
    raise BuildError(
        f"it requires {name}, which has no wheel for {target.group} and Python {target.python}",
        hint='Build that package for it too: see its "targets", "python" and "cpu_archs".',
    )


def _built_beside(job: Job) -> WheelOf:
    return lambda name: _maker_of(name, job)[1]


def check_passed(job: Job, lines: Iterable[str]) -> None:
    """Skip the job unless the packages that it requires have passed: it is useless without them."""
    if not job.run.project.others:
        return
    for name in resolve(job.run, job.target, lines, _built_beside(job))[1]:
        other = _maker_of(name, job)[0]
        if not other.has_passed and other.result.status != "ok":
            raise SkippedError(f"it is held back until {other.target.name} passes its checks")
