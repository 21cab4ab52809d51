"""Follow one build on the engine: write its log, update its row, and act on its steps' events."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TextIO

from vbuild.common.protocol import events
from vbuild.common.protocol.excerpt import Excerpt
from vbuild.core.engine.events import Step
from vbuild.core.jobs.compile_wait import CompileWait
from vbuild.core.jobs.step_names import COMPILE, STEP_WORDS, phase_of
from vbuild.core.report.display import Display
from vbuild.core.report.rows import Row
from vbuild.core.report.timeline import Recorder
from vbuild.core.report.words import printable

_LOAD_SETTINGS = ". /opt/vbuild/env.sh && "
# A step that is silent for this long is announced anyway.
_ANNOUNCE_SECONDS = 5


@dataclass
class StepOutput:
    failure: str | None = None
    """The cause of failure that the step itself reported."""
    excerpt: Excerpt = field(default_factory=Excerpt)


class Monitor:
    def __init__(
        self,
        row: Row,
        display: Display,
        log: TextIO,
        wait: CompileWait,
        recorder: Recorder,
        redact: Callable[[str], str],
        reasons: Sequence[str] = (),
    ) -> None:
        """`reasons` say why this build differs from the last. They are shown if anything runs."""
        self._row, self._display, self._log, self._recorder = row, display, log, recorder
        self._wait, self._redact, self._reasons = wait, redact, reasons
        self.outputs: defaultdict[Step, StepOutput] = defaultdict(StepOutput)
        self.compile_log_clipped = False
        self.restart_needed = self.wheel_rejected = self.time_is_up = False
        self.failed_imports: list[str] = []
        self._seen: set[Step] = set()
        self._unannounced: dict[Step, float] = {}

    def close(self) -> None:
        self._wait.end()
        self._row.progress = ""
        self._recorder.end(*self._seen)
        self._log.flush()

    def write_log(self, text: str) -> None:
        """Each line starts with the seconds since the run began."""
        now = self._recorder.now
        self._log.writelines(f"{now:7.2f} {line}\n" for line in text.split("\n"))

    def on_step(self, step: Step) -> None:
        if step.error and step.instruction.startswith("importing cache"):
            self.failed_imports.append(step.error)
        is_new = step.started and not step.cached and step not in self._seen
        if step.name == COMPILE:
            if step.done or step.transfers:
                self._wait.end()
            elif is_new:
                self._wait.begin()
        if step.progress and not step.done:
            self._row.progress = step.progress
        if is_new:
            self._seen.add(step)
            self._unannounced[step] = time.monotonic()
            if step.is_run or step.instruction.startswith(("FROM", "exporting")):
                self._row.stage, self._row.progress = step.stage or "export", ""
                self._recorder.begin(step, phase_of(step))
        if step.done:
            self._recorder.end(step)
        if step.done and not step.transfers:
            self._announce(step)

    def _announce(self, step: Step) -> None:
        """Log and show a step unless it was cached.

        This is not done when the step starts, because BuildKit also starts a step whose layer it is
        fetching from a cache.
        """
        if not self._unannounced.pop(step, None) or step.cached or step.stage in ("", "internal"):
            return
        instruction = self._redact(step.instruction.replace(_LOAD_SETTINGS, "", 1))
        self.write_log(f"=> {step.stage}: {instruction}")
        if step.is_run:
            if self._reasons:
                self._display.note(self._row, "rebuilding: " + "; ".join(self._reasons))
                self._reasons = ()
            words = STEP_WORDS.get(step.name)
            self._display.stage(self._row, step.stage, words.action if words else instruction[:120])

    def on_line(self, step: Step, line: str, *, is_stderr: bool) -> None:
        self._announce(step)
        if is_stderr and (event := events.decode(line)):
            self._on_event(step, event)
            return
        line = self._redact(line)
        self.write_log(line)
        line = printable(line)
        if progress := events.BUILD_TOOL_PROGRESS.match(line):
            self._row.progress = progress[1]
        self.outputs[step].excerpt.read(line)
        self._display.output(self._row, line)

    def _on_event(self, step: Step, event: events.Event) -> None:
        if isinstance(event, events.CallEnded):
            event = replace(event, name=self._clean(event.name))
        if isinstance(event, events.Measurement):
            self._recorder.add(step, event)
            return
        if isinstance(event, events.SlotWait):
            self._wait.for_slot(event.is_waiting)
            return
        if isinstance(event, events.SlotsHeld):
            self._wait.holds_slots(event)
            return
        row, text = self._row, self._clean(event.describe())
        self.write_log(f"vbuild: {text}")
        match event:
            case events.StepFailed():
                self.outputs[step].failure = self._clean(event.text)
            case events.StepWarning():
                for line in text.split("\n"):
                    self._display.warning(row, line)
            case events.CompileStarted():
                self._wait.acquired()
            case events.CacheStatistics():
                row.result.hits, row.result.misses = event.hits, event.misses
                self._display.output(row, text)
            case events.LogClipped():
                self.compile_log_clipped |= step.name == COMPILE
                self._display.output(row, text)
            case events.RestartNeeded():
                self.restart_needed = True
                self._display.note(row, text)
            case events.WheelRejected():
                self.wheel_rejected = True
            case events.TimeLimitReached():
                self.time_is_up = True
                self._display.note(row, text)
            case _:
                self._display.note(row, text)

    def _clean(self, text: str) -> str:
        return "\n".join(map(printable, self._redact(text).split("\n")))

    def on_tick(self) -> None:
        for step, began in list(self._unannounced.items()):
            if not step.transfers and time.monotonic() - began > _ANNOUNCE_SECONDS:
                self._announce(step)
        self._wait.poll()
