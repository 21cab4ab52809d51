"""Save how each target of a run ended, so that `vbuild report` never shows an earlier run's."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from vbuild.core.errors import VbuildError
from vbuild.core.jobs.access import Access
from vbuild.core.jobs.job import Job
from vbuild.core.jobs.options import Options
from vbuild.core.jobs.run import Run
from vbuild.core.plan import Target
from vbuild.core.report.saved import SavedBuild, save
from vbuild.core.report.timeline import Timeline


def save_jobs(run: Run, jobs: Sequence[Job]) -> None:
    began = time.time() - (time.monotonic() - run.began)
    for job in jobs:
        result, wheel = job.result, job.rejected_wheel or next(iter(job.result.wheels), None)
        build = SavedBuild(
            target=result.name,
            run_began=began,
            status=result.status,
            timeline=job.recorder.timeline,
            commit="" if run.is_fetched(job.target.package) else run.commit,
            error=str(result.error) if result.error else None,
            log=str(result.log) if result.log else None,
            cache_hits=result.hits,
            wheel=str(wheel) if wheel else None,
            sha256=None if job.rejected_wheel else result.sha256,
        )
        save(run.manifest.root, build)


@contextmanager
def saving_refusal(root: Path, targets: Sequence[Target], options: Options) -> Iterator[None]:
    """Save an error that ends the run before any job begins."""
    began = time.time()
    try:
        yield
    except VbuildError as error:
        timeline = Timeline(end=round(time.time() - began, 3))
        text = Access(options).redact(str(error))
        for target in targets:
            save(root, SavedBuild(target.name, began, "failed", timeline, error=text))
        raise
