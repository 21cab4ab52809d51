"""A build from start to end, or the commands that it would run."""

import shlex
from collections.abc import Iterator, Sequence

from vbuild.build.job import Job
from vbuild.build.placement import place
from vbuild.build.publish import check_writable
from vbuild.build.rendered import Rendered
from vbuild.build.run import Run
from vbuild.build.schedule import run_jobs
from vbuild.engine.builder import find_builders
from vbuild.engine.solve import command_line
from vbuild.host import state
from vbuild.plan import Target
from vbuild.report.display import choose_display
from vbuild.report.rows import Row


def _way(run: Run, targets: Sequence[Target]) -> Rendered:
    return Rendered(run, targets)


def commands(run: Run, targets: Sequence[Target]) -> Iterator[str]:
    way = _way(run, targets)
    for target in targets:
        yield f"# {target.name}"
        for request in way.requests(target):
            words = command_line(["docker buildx build"], request)
            yield " \\\n    ".join([words[0], *map(shlex.quote, words[1:])])


def build(run: Run, targets: Sequence[Target], *, archs_named: bool) -> list[Row]:
    check_writable(run.out_dir)
    with state.work_folder() as run.work:
        way = _way(run, targets)
        placed = place(
            targets, find_builders(run.options.builder), named=archs_named, warn=run.warn
        )
        way.stage()
        rows = [Row(target.name) for target, _ in placed]
        display = choose_display(rows, run.options.progress)
        jobs = [Job(run, *pair, row, display) for pair, row in zip(placed, rows, strict=True)]
        with run.stop.on_signals(), display:
            run_jobs(jobs, way.build)
        display.conclude()
    return rows
