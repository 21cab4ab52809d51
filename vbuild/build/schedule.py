"""Run the jobs: families side by side, and within each the Pythons in turn, oldest first."""

import errno
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from vbuild.build.job import Job
from vbuild.engine.failures import disk_full
from vbuild.errors import BuildError, VbuildError
from vbuild.host.stop import Stopped

Work = Callable[[Job, Sequence[Job]], None]
"""Builds one job, given all of its family."""


def run_jobs(jobs: Sequence[Job], work: Work) -> None:
    families: dict[str, list[Job]] = {}
    for job in jobs:
        families.setdefault(job.target.family, []).append(job)

    def run_family(family: list[Job]) -> None:
        for job in family:
            if not job.run.stop.requested:
                _run_job(job, family, work)
        for job in family:
            if job.row.status == "ok" and job.wheel and not job.row.wheels:
                job.row.status = "skipped"
                job.note("its wheel is held back: it has not passed on every Python that it serves")

    with ThreadPoolExecutor(jobs[0].run.options.max_builds) as pool:
        futures = [pool.submit(run_family, family) for family in families.values()]
        # With a timeout, so that a signal which another thread received is handled too.
        while wait(futures, timeout=0.2).not_done:
            pass
    for future in futures:
        future.result()


def _run_job(job: Job, family: Sequence[Job], work: Work) -> None:
    row, run = job.row, job.run
    try:
        with job.running():
            work(job, family)
        row.status = "ok"
    except Stopped:
        # It may have been exporting its caches, with its work done.
        row.status = "ok" if row.wheels and not run.makes_image(job.target) else "skipped"
    except VbuildError as error:
        row.status, row.error = "failed", error
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        row.status, row.error = "failed", disk_full(job.builder) if full else BuildError(str(error))
    except BaseException:
        run.stop.requested = True
        raise
    finally:
        row.ended, row.waiting = time.monotonic(), ""
    if row.error and not run.options.keep_going:
        run.stop.requested = True
    job.display.finished(row)
