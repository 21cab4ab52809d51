"""Run the jobs. A family is the targets that differ only in Python, and so share compiler caches.

Families run side by side. Within a family the Pythons take turns, the oldest first.
"""

import errno
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from vbuild.build.scheduling.job import Job
from vbuild.build.scheduling.output import blockers_of
from vbuild.engine.failures import disk_full
from vbuild.errors import BuildError, VbuildError
from vbuild.host.stop import Stopped

BuildJob = Callable[[Job, Sequence[Job]], None]
"""Builds one job. It is given all jobs of that family too."""


def run_jobs(jobs: Sequence[Job], build: BuildJob) -> None:
    families: dict[str, list[Job]] = {}
    for job in jobs:
        families.setdefault(job.target.family, []).append(job)
    with ThreadPoolExecutor(jobs[0].run.options.max_builds) as pool:
        futures = [pool.submit(_run_family, family, build) for family in families.values()]
        # With a timeout, so that a signal which another thread received is handled too.
        while wait(futures, timeout=0.2).not_done:
            pass
    for future in futures:
        future.result()


def _run_family(family: Sequence[Job], build: BuildJob) -> None:
    for job in family:
        if not job.run.stop.requested:
            _run_job(job, family, build)
    for job in family:
        if job.result.status == "ok" and job.checked_wheel and not job.result.wheels:
            job.result.status = "skipped"
            pythons = " and ".join(target.python for target in blockers_of(job, family))
            why = f"it also installs on Python {pythons}, where it has not passed"
            job.note(f"its wheel is held back: {why if pythons else 'it could not be published'}")


def _run_job(job: Job, family: Sequence[Job], build: BuildJob) -> None:
    result, run = job.result, job.run
    try:
        with job.running():
            build(job, family)
        result.status = "ok"
    except Stopped:
        # It may have been exporting its caches, with its work done.
        result.status = "ok" if result.wheels and not run.makes_image(job.target) else "skipped"
    except VbuildError as error:
        result.status, result.error = "failed", error
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        result.status = "failed"
        result.error = disk_full(job.builder) if full else BuildError(str(error))
    except BaseException:
        run.stop.requested = True
        raise
    if result.error and not run.options.keep_going:
        run.stop.requested = True
    job.display.finished(job.row)
