"""A build from start to end, or the commands that it would run."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Protocol

from vbuild.build import manifest_lists
from vbuild.build.job import Job
from vbuild.build.placement import place
from vbuild.build.publish import check_writable
from vbuild.build.rendered import Rendered
from vbuild.build.run import Run
from vbuild.build.schedule import run_jobs
from vbuild.build.tags import check_tags
from vbuild.engine import registry
from vbuild.engine.builder import find_builders
from vbuild.engine.solve import Request, command_line
from vbuild.errors import BuildError
from vbuild.host import state
from vbuild.plan import Target, rendered_targets
from vbuild.report.choice import choose_display
from vbuild.report.rows import Row


class Way(Protocol):
    """Through the rendered Dockerfiles, or through the project's own."""

    def stage(self) -> None: ...

    def requests(self, target: Target) -> list[Request]: ...

    def build(self, job: Job, family: Sequence[Job]) -> None: ...


def _ways(run: Run, targets: Sequence[Target]) -> dict[str, Way]:
    """By target name."""
    check_tags(run, [target for target in targets if run.makes_image(target)])
    ways: dict[str, Way] = {}
    if ours := rendered_targets(targets):
        ways.update(dict.fromkeys((target.name for target in ours), Rendered(run, ours)))
    if theirs := [target for target in targets if target.settings.dockerfile]:
        # Its imports are slow, and few builds need them.
        from vbuild.build.hand_written import HandWritten

        ways.update(dict.fromkeys((target.name for target in theirs), HandWritten(run, theirs)))
    return ways


def commands(run: Run, targets: Sequence[Target]) -> Iterator[str]:
    ways = _ways(run, targets)
    for target in targets:
        yield f"# {target.name}"
        for request in ways[target.name].requests(target):
            words = command_line(["docker buildx build"], request)
            yield run.access.redact(" \\\n    ".join([words[0], *map(shlex.quote, words[1:])]))


def build(run: Run, targets: Sequence[Target], *, archs_named: bool) -> list[Row]:
    check_writable(run.out_dir)
    with state.work_folder() as run.work:
        # Bad input is reported before a missing Docker is.
        ways = _ways(run, targets)
        placed = place(
            targets, find_builders(run.options.builder), named=archs_named, warn=run.warn
        )
        if len(placed) < len(targets) and run.options.tag:
            ways = _ways(run, [target for target, _ in placed])
        for way in dict.fromkeys(ways.values()):
            way.stage()
        rows = [Row(target.name) for target, _ in placed]
        display = choose_display(rows, run.options.progress)
        jobs = [Job(run, *pair, row, display) for pair, row in zip(placed, rows, strict=True)]
        with run.stop.on_signals(), display:
            run_jobs(jobs, lambda job, family: ways[job.target.name].build(job, family))
        _join_images(run, jobs)
        display.conclude()
    return rows


def _join_images(run: Run, jobs: Sequence[Job]) -> None:
    """A list is pushed only with every architecture in it. Otherwise that is left to --join."""
    every = [job.target for job in jobs] if run.options.tag else run.all_targets
    for name, images in manifest_lists.members(job.row.lists for job in jobs).items():
        job = next(job for job in jobs if name in job.row.lists.values())
        key = job.target.variant.name, job.target.python
        if run.stop.signal or len(images) < sum((t.variant.name, t.python) == key for t in every):
            job.note(f"{name} is not pushed until it has every architecture: see --join")
            continue
        try:
            registry.join(job.builder.docker, name, images)
            job.row.joined.append(name)
        except BuildError as error:
            job.row.status, job.row.error = "failed", error
            job.display.finished(job.row)
