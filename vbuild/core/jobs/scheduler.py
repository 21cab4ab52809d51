"""Decide when each job runs. A group is the targets of one variant and CPU architecture.

Groups run side by side. Within a group the jobs take turns. A family is the part of a group that
builds one package: its Pythons share compiler caches, and the oldest goes first.
"""

import errno
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

from vbuild.core.engine.failures import disk_full
from vbuild.core.errors import BuildError, TimeLimitError, VbuildError
from vbuild.core.host.stop import Stopped
from vbuild.core.jobs.job import Job, SkippedError
from vbuild.core.jobs.publishing import blockers_of


class Turn(NamedTuple):
    """A job's work, or a part of it. No other job of its group runs at the same time."""

    job: Job
    work: Callable[[Job], None]
    is_last: bool = True


def run_jobs(jobs: Sequence[Job], turns_of: Callable[[Sequence[Job]], list[Turn]]) -> None:
    """`turns_of` returns the turns of a group's jobs, in order."""
    groups: dict[str, list[Job]] = {}
    for job in jobs:
        job.group = groups.setdefault(job.target.group, [])
        job.group.append(job)
    # Bad input is refused before any group starts.
    turns = {name: turns_of(group) for name, group in groups.items()}
    with ThreadPoolExecutor(jobs[0].run.options.max_builds) as pool:
        futures = [pool.submit(_run_group, groups[name], turns[name]) for name in groups]
        # The timeout lets the main thread handle a signal that another thread received.
        while wait(futures, timeout=0.2).not_done:
            pass
    for future in futures:
        future.result()


def _run_group(group: Sequence[Job], turns: Sequence[Turn]) -> None:
    ended: set[Job] = set()
    for turn in turns:
        if not (turn.job.run.stop.requested or turn.job in ended) and _take(turn):
            ended.add(turn.job)
            turn.job.display.finished(turn.job.row)
    for job in group:
        if job.result.status == "ok" and job.checked_wheel and not job.result.wheels:
            job.result.status = "skipped"
            pythons = " and ".join(target.python for target in blockers_of(job))
            why = f"it also installs on Python {pythons}, where it has not passed"
            job.note(f"its wheel is held back: {why if pythons else 'it could not be published'}")


def _how_to_go_on(job: Job) -> str:
    options = job.run.options
    if job.target.settings.dockerfile or options.no_cache:
        return "Raise the limit. Only the finished layers are kept."
    if options.cache_to:
        return "The finished objects are kept. To go on, run it again with --cache-from."
    return "The finished objects are kept on this builder. To go on, run it again."


def _take(turn: Turn) -> bool:
    """Run one turn, and return whether its job has ended."""
    job, result, run = turn.job, turn.job.result, turn.job.run
    try:
        turn.work(job)
        if not turn.is_last:
            return False
        result.status = "ok"
    except SkippedError as reason:
        job.note(str(reason))
    except Stopped:
        # The job may have finished its work, and been stopped while it exported its caches.
        result.status = "ok" if result.wheels and not run.images_of(job.target) else "skipped"
    except TimeLimitError as error:
        if result.wheels and not run.images_of(job.target):
            result.status = "ok"
        else:
            result.status, result.error, error.hint = "failed", error, _how_to_go_on(job)
        # Do not stop the other jobs: they have the same deadline, and may be saving their work.
        return True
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
    return True
