"""One target on its builder: its result, its log, its locks, and its calls to the engine."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from vbuild.common.protocol import budget
from vbuild.common.protocol.arguments import RUN_SECRET, RunLimits
from vbuild.common.protocol.events import StepWarning
from vbuild.core.engine.builder import Builder
from vbuild.core.engine.failures import DISK_FULL, SolveError, disk_full
from vbuild.core.engine.solve import Request, solve
from vbuild.core.errors import BuildError, TimeLimitError, VbuildError
from vbuild.core.host import state
from vbuild.core.host.locks import Locks
from vbuild.core.jobs.compile_wait import CompileWait
from vbuild.core.jobs.monitor import Monitor, StepOutput
from vbuild.core.jobs.rendered.requests import Requests
from vbuild.core.jobs.step_names import STEP_WORDS
from vbuild.core.plan import Target
from vbuild.core.report.display import Display
from vbuild.core.report.rows import Row
from vbuild.core.report.timeline import Recorder
from vbuild.core.report.words import printable

# Another checkout can use the build directory between two attempts, so two may not be enough.
_ATTEMPTS = 20
_ITS_TURN = "its turn among the targets of this run"


class RestartNeededError(BuildError):
    """The compile must run again. It has saved what the next run needs."""


class SkippedError(Exception):
    """The job cannot go on, because another has failed. The message says which."""


class Job:
    def __init__(
        self, requests: Requests, target: Target, builder: Builder, row: Row, display: Display
    ) -> None:
        run = requests.run
        self.run, self.requests, self.target, self.builder = run, requests, target, builder
        self.group = [self]
        """The jobs of this variant and CPU architecture, which take turns."""
        self.row, self.result, self.display = row, row.result, display
        self.package = run.project.name_of(target.package)
        self.folder = run.work / target.name
        self.locks = Locks(target.name, run.options.lock_timeout, run.stop, self._on_wait)
        self.recorder = Recorder(run.began)
        self.recorder.wait(_ITS_TURN)
        self.rejected_wheel: Path | None = None
        self.checked_wheel: Path | None = None
        """The wheel that passed its checks on this target. An earlier Python may have built it."""
        self.repaired_wheel: Path | None = None
        """The wheel before its checks. Only a project with several packages sets this."""
        self.has_passed = False
        """In a project with several packages, whether its wheel has passed its checks."""
        self.is_out_of_time = False
        self.has_shards = False
        """Whether a --cache-from location has exports from this target's shards."""
        self.layer_flags: list[str] = []
        """The docker flags that import cached layers."""
        self.compile_request: Request | None = None
        """The request that compiled the wheel, if this job did."""
        self.compile_log_clipped = self.repair_failed = False
        self._warned: set[str] = set()

    @property
    def family(self) -> list["Job"]:
        """The group's jobs for this package. They share compiler caches. The oldest goes first."""
        return [other for other in self.group if other.target.family == self.target.family]

    def _on_wait(self, what: str) -> None:
        new, self.row.waiting = what != self.row.waiting, what
        if new:
            self.recorder.wait(what)
        if new and what:
            self.display.waiting(self.row)

    def note(self, text: str) -> None:
        self.display.note(self.row, text)

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            for line in StepWarning(self.run.access.redact(text)).describe().split("\n"):
                self.display.warning(self.row, printable(line))

    @contextmanager
    def locked(self, *, writes_output: bool = True) -> Iterator[None]:
        """Hold the host locks and time the job. A job with several turns enters this for each."""
        run, name = self.run, self.target.name
        self.result.started, self.result.ended = time.monotonic() - self.result.seconds, None
        self.recorder.wait("")
        try:
            with (
                self.locks.caches(run.project.name, self.builder.identity),
                self.locks.output(run.project.name, run.out_dir)
                if writes_output and not run.options.shard
                else nullcontext(),
                self.locks.build(run.options.max_builds),
            ):
                stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{run.id[:4]}"
                log = state.folder("logs") / f"{run.project.name}-{name}-{stamp}.log"
                self.result.log = self.result.log or log
                self.folder.mkdir(exist_ok=True)
                yield
        finally:
            self.result.ended, self.row.waiting = time.monotonic(), ""
            self.recorder.wait(_ITS_TURN)

    def plan_budget(self) -> budget.Budget:
        """Predict the number of compile jobs, in the same way as the compile step."""
        settings = self.target.settings
        return self.builder.capacity.plan_budget(
            job_memory_gb=settings.job_memory_gb,
            nvcc_threads=settings.nvcc_threads if self.target.variant.cuda else 1,
            jobs=self.run.options.jobs,
            env={**settings.env, **self.run.job_variables},
        )

    def warn_of_overload(self) -> None:
        plan = self.plan_budget()
        if self.builder.capacity.cpus and plan.compilers > plan.fit:
            users = sorted({*budget.JOB_VARIABLES} - plan.own.keys())
            self.warn(
                f"{'--jobs' if self.run.options.jobs else ' and '.join(users)} asks for "
                f"{plan.compilers} compilers, but the builder has CPUs and memory for {plan.fit}"
            )

    def request(self) -> Request:
        """Return the request for the checked wheel, with the limits of this job's builder."""
        capacity, run, request = self.builder.capacity, self.run, self.requests.request(self.target)
        limits = RunLimits(
            run.id,
            capacity.cpus,
            capacity.memory,
            run.options.jobs,
            run.job_variables,
            run.compile_deadline,
            run.options.pull,
        )
        return replace(request, secrets={**request.secrets, RUN_SECRET: limits.as_secret()})

    def solve(
        self, request: Request, reasons: Sequence[str] = (), *, with_layers: bool = False
    ) -> None:
        """Run `docker buildx build`, and run it again for as long as its compile step asks.

        `with_layers` imports the layers of --cache-from. If that fails, the job does without them.
        """
        for attempts_left in reversed(range(_ATTEMPTS)):
            flags = self.layer_flags if with_layers else []
            try:
                self._solve_once(request.with_flags(*flags), reasons)
                return
            except RestartNeededError:
                if not attempts_left:
                    raise
            except SolveError as error:
                if error.command_failed or not (flags and attempts_left):
                    raise
                self.warn(f"building again without the layers of --cache-from: {error.message}")
                self.layer_flags = []
            reasons = ()

    def solve_again(self, request: Request, purpose: str) -> None:
        """Compile a second time, to compare. The result keeps the first compile's statistics."""
        result, statistics = self.result, (self.result.hits, self.result.misses)
        try:
            with self.recorder.aside(purpose):
                self.solve(request, with_layers=True)
        finally:
            result.hits, result.misses = statistics

    def _solve_once(self, request: Request, reasons: Sequence[str]) -> None:
        assert self.result.log
        redact = self.run.access.redact
        mounts = f"the compiler cache of {self.run.project.name} {self.target.family}"
        if shard := self.run.options.shard:
            mounts += f" for shard {shard.number}"
        if scope := self.run.options.cache_scope:
            mounts += f" in the scope {scope}"
        wait = CompileWait(self.locks, mounts, self.builder.identity)
        with self.result.log.open("a", encoding="utf-8", errors="replace") as log:
            monitor = Monitor(self.row, self.display, log, wait, self.recorder, redact, reasons)
            try:
                solve(self.builder, request, monitor, redact)
            except VbuildError as error:
                if monitor.time_is_up:
                    raise TimeLimitError("stopped by --time-limit") from error
                if monitor.restart_needed:
                    raise RestartNeededError(
                        "the compile had to start again too many times"
                    ) from error
                error.message = redact(error.message)
                monitor.write_log(f"error: {error}")
                if isinstance(error, SolveError):
                    if error.step and error.step.is_run:
                        _give_cause(error, monitor.outputs[error.step])
                    if DISK_FULL.search(error.message):
                        error.hint = f"It seems that {disk_full(self.builder)}"
                raise
            finally:
                monitor.close()
                self.compile_log_clipped |= monitor.compile_log_clipped
                self.repair_failed |= monitor.wheel_rejected
        for failure in monitor.failed_imports:
            self.warn(f"could not import layers from --cache-from: {failure}")

    def new_folder(self, name: str) -> Path:
        (self.folder / name).mkdir()
        return self.folder / name


def _give_cause(error: SolveError, output: StepOutput) -> None:
    assert error.step
    if output.failure:
        error.message, error.hint = output.failure.replace("\n", "\n  "), None
        return
    if error.command_failed and (words := STEP_WORDS.get(error.step.name)):
        error.message, error.hint = f"could not {words.action}:", error.hint or words.hint
    error.message = "\n  ".join([error.message, *output.excerpt.lines])
