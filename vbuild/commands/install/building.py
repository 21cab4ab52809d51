"""Build a plan's wheel in the builder, or take the one that the same request made before."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from vbuild.commands.install.manifests import Plan
from vbuild.common.protocol.inputs import Inputs
from vbuild.common.wheelcheck.tags import installs_on
from vbuild.core.host import state
from vbuild.core.host.locks import Locks
from vbuild.core.jobs.options import Options
from vbuild.core.jobs.projects import open_project
from vbuild.core.jobs.publishing import inputs_of
from vbuild.core.jobs.rendered.other_packages import resolve
from vbuild.core.jobs.rendered.wheel import link_into
from vbuild.core.jobs.run import Run
from vbuild.core.jobs.run_build import run_build
from vbuild.core.plan import all_targets, wheel_maker
from vbuild.core.render.packages import with_companions, with_required
from vbuild.core.report.results import TargetResult


class Built(NamedTuple):
    wheel: Path
    required: list[Path]
    """The wheels of the manifest's other packages that it requires."""
    inputs: Inputs | None


def new_run(plan: Plan, options: Options, warn: Callable[[str], None], *, editable: bool) -> Run:
    """The wheels go into the user's cache. `options.out_dir` only gets copies."""
    manifest, target = plan.manifest, plan.target
    wanted = {wheel_maker(target, all_targets(manifest)).name, target.name}
    targets = [one for one in all_targets(manifest) if one.name in wanted]
    key = state.key(manifest.path, manifest.source.data, target.name, editable)
    own = replace(options, out_dir=state.folder("installs", key))
    project = open_project(manifest, with_companions(manifest, targets), own)
    run = Run(manifest, project, with_required(manifest, project, targets), own, warn)
    run.is_editable = editable
    run.other_outputs += filter(None, [options.out_dir])
    return run


def build(
    run: Run, plan: Plan, extras: str, scratch: Path, locks: Locks
) -> tuple[list[TargetResult], Built | None]:
    """Link the wheels into `scratch`, where the next install cannot replace them."""
    with locks.install(run.out_dir):
        run.out_dir.touch()
        results = run_build(run, archs_named=True)
        if any(result.status != "ok" for result in results):
            return results, None
        current = {wheel for result in results for wheel in result.wheels}
        for path in {*run.out_dir.iterdir()} - current - {*map(inputs_of, current)}:
            path.unlink()
        wheels: dict[str, Path] = {}
        for target, result in zip(run.targets, results, strict=True):
            if installs_on(result.wheels[0].name, plan.target.python, plan.target.arch):
                wheels[run.project.name_of(target.package)] = result.wheels[0]
        name = run.project.name_of(plan.target.package)
        _, required = resolve(run, plan.target, [name + extras], wheels.__getitem__)
        for wheel in (wheels[name], *required.values()):
            link_into(scratch, wheel)
        inputs = Inputs.load(inputs_of(wheels[name])) if run.is_editable else None
    others = [scratch / wheel.name for wheel in required.values()]
    return results, Built(scratch / wheels[name].name, others, inputs)
