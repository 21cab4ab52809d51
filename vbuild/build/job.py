"""One target on its builder: its row, its log, its locks, and its calls to the engine."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from vbuild.build.monitor import Monitor
from vbuild.build.run import Run
from vbuild.engine.builder import Builder
from vbuild.engine.failures import DISK_FULL, SolveError, disk_full
from vbuild.engine.solve import Request, solve
from vbuild.errors import VbuildError
from vbuild.host import state
from vbuild.host.locks import Locks
from vbuild.plan import Target
from vbuild.report.display import Display
from vbuild.report.rows import Row
from vbuild.steps import budget


class Job:
    def __init__(
        self, run: Run, target: Target, builder: Builder, row: Row, display: Display
    ) -> None:
        self.run, self.target, self.builder = run, target, builder
        self.row, self.display = row, display
        self.folder = run.work / target.name
        self.locks = Locks(target.name, run.options.lock_timeout, run.stop, self._on_wait)
        self.wheel: Path | None = None
        """The one that it made, or that it shares with an earlier Python."""
        self.log_clipped = False
        self._warned: set[str] = set()

    def _on_wait(self, what: str) -> None:
        new, self.row.waiting = what != self.row.waiting, what
        if new and what:
            self.display.waiting(self.row)

    def note(self, text: str) -> None:
        self.display.note(self.row, text)

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.display.warning(self.row, f"warning: {self.run.access.redact(text)}")

    @contextmanager
    def running(self) -> Iterator[None]:
        run, name = self.run, self.target.name
        self.row.started = time.monotonic()
        with (
            self.locks.caches(run.project.name),
            self.locks.output(run.project.name, run.out_dir),
            self.locks.build(run.options.max_builds),
        ):
            stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{run.id[:4]}"
            self.row.log = state.folder("logs") / f"{run.project.name}-{name}-{stamp}.log"
            self.folder.mkdir()
            yield

    def plan_budget(self) -> budget.Budget:
        """As the build will work it out. A limit that is not known here is this machine's."""
        settings, capacity = self.target.settings, self.builder.capacity
        return budget.plan_budget(
            cpus=capacity.cpus or os.cpu_count() or 1,
            memory=capacity.memory or 2**50,
            job_memory_gb=settings.job_memory_gb,
            nvcc_threads=settings.nvcc_threads if self.target.variant.cuda else 1,
            jobs=self.run.options.jobs,
            user=budget.users_variables({**settings.env, **self.run.job_variables}),
        )

    def warn_of_overload(self) -> None:
        plan = self.plan_budget()
        if self.builder.capacity.cpus and plan.compilers > plan.fit:
            users = sorted({*budget.JOB_VARIABLES} - plan.own.keys())
            self.warn(
                f"{'--jobs' if self.run.options.jobs else ' and '.join(users)} asks for "
                f"{plan.compilers} compilers, but the builder has CPUs and memory for {plan.fit}"
            )

    def sizing_secret(self) -> str:
        capacity, run = self.builder.capacity, self.run
        limits = {"cpus": capacity.cpus, "memory": capacity.memory, "jobs": run.options.jobs}
        return json.dumps({"id": run.id, **limits, "env": run.job_variables})

    def solve(self, request: Request, reasons: Sequence[str] = ()) -> None:
        assert self.row.log
        redact = self.run.access.redact
        mounts = f"the compiler cache of {self.run.project.name} {self.target.family}"
        with self.row.log.open("a", encoding="utf-8", errors="replace") as log:
            monitor = Monitor(self.row, self.display, log, self.locks, redact, mounts, reasons)
            try:
                solve(self.builder, request, monitor)
            except VbuildError as error:
                error.message = redact(error.message)
                log.write(f"error: {error}\n")
                if isinstance(error, SolveError):
                    _give_cause(error, monitor)
                    if DISK_FULL.search(error.message):
                        error.hint = f"It seems that {disk_full(self.builder)}"
                raise
            finally:
                monitor.close()
                self.log_clipped = self.log_clipped or monitor.clipped
        for failure in monitor.failed_imports:
            self.warn(f"no layers come from --cache-from: {failure}")

    def new_folder(self, name: str) -> Path:
        (self.folder / name).mkdir()
        return self.folder / name


def _give_cause(error: SolveError, monitor: Monitor) -> None:
    if monitor.error:
        error.message, error.hint = "\n  ".join(monitor.error), None
    elif error.step and error.step.is_run:
        error.message = "\n  ".join([error.message, *monitor.tail])
