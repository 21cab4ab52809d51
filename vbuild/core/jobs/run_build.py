"""Run a build from start to end: stage its files, find its builders, and run its jobs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from vbuild.core.engine.builder import Builder
from vbuild.core.engine.discovery import find_builders
from vbuild.core.errors import BuildError, VbuildError
from vbuild.core.host import state
from vbuild.core.host.stop import Stopped
from vbuild.core.jobs import build_target, reporting, sdist, unchanged
from vbuild.core.jobs.builders import assign_builders, check_abilities
from vbuild.core.jobs.images.image import as_image
from vbuild.core.jobs.images.manifest_lists import group_by_list
from vbuild.core.jobs.images.tags import check_tags, on_other_archs
from vbuild.core.jobs.job import Job
from vbuild.core.jobs.publishing import check_writable
from vbuild.core.jobs.release_tag import version_in_tag
from vbuild.core.jobs.rendered.requests import Requests
from vbuild.core.jobs.run import Run
from vbuild.core.jobs.scheduler import Turn, run_jobs
from vbuild.core.plan import Target, check_distinct_wheels, rendered_targets
from vbuild.core.report.choice import choose_display
from vbuild.core.report.results import TargetResult
from vbuild.core.report.rows import Row

if TYPE_CHECKING:
    from vbuild.core.jobs.own_dockerfile.build import OwnDockerfiles


def run_build(run: Run, *, archs_named: bool) -> list[TargetResult]:
    if not run.options.shard:
        check_writable(run.out_dir)
    if (tag := run.options.release_tag) and not version_in_tag(tag):
        run.warn(f"the tag {tag} names no version, so the wheels may have any")
    with state.work_folder() as run.work:
        # Bad input is reported before a missing Docker is.
        requests, own_dockerfiles = prepare(run)
        if requests.targets:
            requests.stage_sources()
        last_run = unchanged.LastRun(run, requests) if unchanged.makes_only_wheels(run) else None
        if last_run and (results := last_run.results()):
            return results
        requests.stage_recipe()
        if own_dockerfiles:
            own_dockerfiles.stage()

        assigned = _assign(run, archs_named=archs_named)
        check_abilities(run, assigned)
        rows = [Row(TargetResult(target.name)) for target in run.targets]
        display = choose_display(rows, run.options.progress)
        jobs = [Job(requests, *one, row, display) for one, row in zip(assigned, rows, strict=True)]
        with run.stop.on_signals(), display:
            run_jobs(jobs, partial(_turns, own_dockerfiles))
            for key in dict.fromkeys(t.package for t in run.targets if run.options.sdist):
                _make_sdist([job for job in jobs if job.target.package == key])
        _push_manifest_lists(run, jobs)
        reporting.save_jobs(run, jobs)
        display.conclude()
        if last_run:
            last_run.save([job.result for job in jobs])
    return [job.result for job in jobs]


def prepare(run: Run) -> tuple[Requests, "OwnDockerfiles | None"]:
    """Check the run's input, and return what builds with our Dockerfiles and with the project's."""
    check_tags(run)
    if ours := rendered_targets(run.targets):
        check_distinct_wheels(rendered_targets(run.all_targets))
    requests = Requests(run, ours)
    # `as_image` and `requests_of` raise for an image that would hold a credential.
    for target in ours:
        for image in run.images_of(target):
            as_image(run, requests.request(target, image), target, image, "VERSION")
    if not (theirs := [target for target in run.targets if target.settings.dockerfile]):
        return requests, None
    # Its imports are slow, and few builds need them.
    from vbuild.core.jobs.own_dockerfile.build import OwnDockerfiles

    own_dockerfiles = OwnDockerfiles(run, theirs)
    for target in filter(run.images_of, theirs):
        own_dockerfiles.requests_of(target)
    return requests, own_dockerfiles


def _turns(own_dockerfiles: "OwnDockerfiles | None", group: Sequence[Job]) -> list[Turn]:
    """Return a group's turns. Jobs with their own Dockerfile need no other wheel, so go first."""
    theirs = [job for job in group if job.target.settings.dockerfile]
    ours = [job for job in group if job not in theirs]
    turns = [Turn(job, own_dockerfiles.build_target) for job in theirs if own_dockerfiles]
    return turns + (build_target.turns_of(ours) if ours else [])


def run_one(run: Run, build: Callable[[Job], None]) -> TargetResult:
    """Build something other than a wheel, for the run's one target. The caller reports an error."""
    with state.work_folder() as run.work:
        requests = Requests(run, run.targets, gpu_test=True)
        ((target, builder),) = _assign(run, archs_named=True)
        requests.stage_sources()
        requests.stage_recipe()
        row = Row(TargetResult(target.name))
        display = choose_display([row], run.options.progress)
        job = Job(requests, target, builder, row, display)
        try:
            with run.stop.on_signals(), display, job.locked(writes_output=False):
                build(job)
                row.result.status = "ok"
        except VbuildError as error:
            row.result.status, row.result.error = "failed", error
        except Stopped:
            pass
    return row.result


def run_each(run: Run, work: Callable[[Job], None]) -> None:
    """Do something other than build a wheel, for each target that has a native builder."""
    with state.work_folder() as run.work:
        requests = Requests(run, run.targets)
        assigned = _assign(run, archs_named=False)
        requests.stage_sources()
        requests.stage_recipe()
        rows = [Row(TargetResult(target.name)) for target in run.targets]
        display = choose_display(rows, run.options.progress)
        jobs = [Job(requests, *one, row, display) for one, row in zip(assigned, rows, strict=True)]
        with run.stop.on_signals(), display:
            run_jobs(jobs, lambda group: [Turn(job, work) for job in group])
    if run.stop.signal:
        raise SystemExit(128 + run.stop.signal)


def _assign(run: Run, *, archs_named: bool) -> list[tuple[Target, Builder]]:
    builders = find_builders(run.options.builder)
    assigned = assign_builders(run.targets, builders, named=archs_named, warn=run.warn)
    run.targets = [target for target, _ in assigned]
    for node in dict.fromkeys(text for builder in builders for text in builder.skipped):
        run.warn(f"a node of the builder is skipped: {node}")
    return assigned


def _make_sdist(jobs: Sequence[Job]) -> None:
    """Make a package's sdist, if all of its jobs have passed."""
    job = jobs[0]
    if any(other.result.status != "ok" for other in jobs):
        job.note("there is no source archive, because not every target has passed")
        return
    try:
        job.run.sdists[job.target.package] = sdist.make_sdist(job, jobs)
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
        from vbuild.core.engine import joining

        try:
            joining.join(job.builder.docker, name, images)
            job.result.pushed_lists.append(name)
        except BuildError as error:
            job.result.status, job.result.error = "failed", error
            job.display.finished(job.row)
