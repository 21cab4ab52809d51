"""Run a build from start to end, or list the commands that it would run."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Protocol

from vbuild.build import sdist, unchanged
from vbuild.build.images.manifest_lists import group_by_list
from vbuild.build.images.tags import check_tags, on_other_archs
from vbuild.build.release_tag import version_in_tag
from vbuild.build.rendered.requests import Requests
from vbuild.build.rendered.strategy import RenderedStrategy
from vbuild.build.run import Run
from vbuild.build.scheduling.abilities import check_abilities
from vbuild.build.scheduling.builders import assign_builders
from vbuild.build.scheduling.job import Job
from vbuild.build.scheduling.output import check_writable
from vbuild.build.scheduling.scheduler import Step, run_jobs
from vbuild.engine.builder import Builder
from vbuild.engine.discovery import find_builders
from vbuild.engine.solve import Request, command_line
from vbuild.errors import BuildError, VbuildError
from vbuild.host import state
from vbuild.host.stop import Stopped
from vbuild.plan import Target, rendered_targets
from vbuild.report.choice import choose_display
from vbuild.report.results import TargetResult
from vbuild.report.rows import Row


class BuildStrategy(Protocol):
    """How targets are built: through the rendered Dockerfiles, or through the project's own."""

    def stage(self) -> None:
        """Write the Dockerfiles and build contexts for the engine."""

    def dry_run(self, target: Target) -> tuple[list[str], list[Request]]:
        """Return comments on a target's settings, and the requests that would build it."""

    def steps(self, jobs: Sequence[Job], group: Sequence[Job]) -> list[Step]:
        """Return the steps for `jobs`, which are this strategy's part of `group`."""


def _strategies(run: Run) -> dict[str, BuildStrategy]:
    """Return each target's build strategy, by target name."""
    check_tags(run)
    strategies: dict[str, BuildStrategy] = {}
    if ours := rendered_targets(run.targets):
        strategies.update(dict.fromkeys((t.name for t in ours), RenderedStrategy(run, ours)))
    if theirs := [target for target in run.targets if target.settings.dockerfile]:
        # Its imports are slow, and few builds need them.
        from vbuild.build.own_dockerfile.strategy import OwnDockerfileStrategy

        strategy = OwnDockerfileStrategy(run, theirs)
        strategies.update(dict.fromkeys((target.name for target in theirs), strategy))
    return strategies


def _steps(strategies: dict[str, BuildStrategy], group: Sequence[Job]) -> Iterator[Step]:
    """Yield a group's steps. Jobs with their own Dockerfile need no other wheel, so go first."""
    for is_own in (True, False):
        if jobs := [job for job in group if bool(job.target.settings.dockerfile) == is_own]:
            yield from strategies[jobs[0].target.name].steps(jobs, group)


def dry_run(run: Run) -> Iterator[str]:
    strategies = _strategies(run)
    for target in run.targets:
        comments, requests = strategies[target.name].dry_run(target)
        yield f"# {target.name}"
        yield from (run.access.redact(f"#   {comment}") for comment in comments)
        for request in requests:
            words = command_line(["docker buildx build"], request)
            yield run.access.redact(" \\\n    ".join([words[0], *map(shlex.quote, words[1:])]))


def run_build(run: Run, *, archs_named: bool) -> list[TargetResult]:
    if not run.options.shard:
        check_writable(run.out_dir)
    if (tag := run.options.release_tag) and not version_in_tag(tag):
        run.warn(f"the tag {tag} names no version, so the wheels may have any")
    with state.work_folder() as run.work:
        # Bad input is reported before a missing Docker is.
        strategies = _strategies(run)
        for target in filter(run.images_of, run.targets):
            # This raises for an image that would hold a credential.
            strategies[target.name].dry_run(target)
        for strategy in dict.fromkeys(strategies.values()):
            strategy.stage()
        last_run = None
        if isinstance(strategy, RenderedStrategy) and unchanged.makes_only_wheels(run):
            last_run = unchanged.LastRun(run, strategy.requests)
            if results := last_run.results():
                return results
        assigned = _assign(run, archs_named=archs_named)
        check_abilities(run, assigned)
        rows = [Row(TargetResult(target.name)) for target in run.targets]
        display = choose_display(rows, run.options.progress)
        jobs = [Job(run, *pair, row, display) for pair, row in zip(assigned, rows, strict=True)]
        with run.stop.on_signals(), display:
            run_jobs(jobs, partial(_steps, strategies))
            first = strategies[rows[0].name]
            if run.options.sdist and isinstance(first, RenderedStrategy):
                for key in dict.fromkeys(target.package for target in run.targets):
                    _make_sdist([job for job in jobs if job.target.package == key], first.requests)
        _push_manifest_lists(run, jobs)
        display.conclude()
        if last_run:
            last_run.save([job.result for job in jobs])
    return [job.result for job in jobs]


def run_one(run: Run, build: Callable[[Job, Requests], None]) -> TargetResult:
    """Build something other than a wheel, for the run's one target. The caller reports an error."""
    with state.work_folder() as run.work:
        requests = Requests(run, run.targets, gpu_test=True)
        ((target, builder),) = _assign(run, archs_named=True)
        requests.stage()
        row = Row(TargetResult(target.name))
        display = choose_display([row], run.options.progress)
        job = Job(run, target, builder, row, display)
        try:
            with run.stop.on_signals(), display, job.running(writes_output=False):
                build(job, requests)
                row.result.status = "ok"
        except VbuildError as error:
            row.result.status, row.result.error = "failed", error
        except Stopped:
            pass
    return row.result


def _assign(run: Run, *, archs_named: bool) -> list[tuple[Target, Builder]]:
    builders = find_builders(run.options.builder)
    assigned = assign_builders(run.targets, builders, named=archs_named, warn=run.warn)
    run.targets = [target for target, _ in assigned]
    for node in dict.fromkeys(text for builder in builders for text in builder.skipped):
        run.warn(f"a node of the builder is skipped: {node}")
    return assigned


def _make_sdist(jobs: Sequence[Job], requests: Requests) -> None:
    """Make the sdist if all jobs have passed. It must hold every file that any of them read."""
    job = jobs[0]
    if any(other.result.status != "ok" for other in jobs):
        job.note("there is no source archive, because not every target has passed")
        return
    try:
        job.run.sdists[job.target.package] = sdist.make_sdist(job, requests, jobs)
    except VbuildError as error:
        job.result.status, job.result.error = "failed", error
        job.display.finished(job.row)
    except Stopped:
        pass


def _push_manifest_lists(run: Run, jobs: Sequence[Job]) -> None:
    """Push each manifest list that has all its architectures. Others are left for --join."""
    for name, images in group_by_list(j.result.manifest_lists for j in jobs).items():
        job = next(job for job in jobs if name in job.result.manifest_lists.values())
        image = next(
            i for i in job.target.images if {*job.result.images.get(i.name, ())} & {*images}
        )
        if run.stop.signal or len(images) <= len(on_other_archs(run, job.target, image)):
            job.note(f"{name} is not pushed until it has every architecture: see --join")
            continue
        # Few builds need this, and its imports are slow.
        from vbuild.engine import joining

        try:
            joining.join(job.builder.docker, name, images)
            job.result.pushed_lists.append(name)
        except BuildError as error:
            job.result.status, job.result.error = "failed", error
            job.display.finished(job.row)
