"""Follow one build on the engine: keep its log, its row and its messages."""

import re
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TextIO

from vbuild.engine.events import Step
from vbuild.host.claims import claim, holders
from vbuild.host.locks import Locks, describe_wait
from vbuild.report.display import Display
from vbuild.report.rows import Row
from vbuild.report.words import printable
from vbuild.steps.common import PREFIX
from vbuild.steps.relay import CLIPPED, PROGRESS

# Not only at the start: a program's last line may have had no end.
_MESSAGE = re.compile(rf"{PREFIX}(?:(error|warning|note): |  )(.*)")
_STATISTICS = re.compile(r"compiler cache: hits (\d+), misses (\d+)")
_COMPILE = "RUN vbuild-step build"
# A step that has not begun after this long is waiting, for a build on another host if none here.
_START_SECONDS = 5


def _short(instruction: str) -> str:
    ours = re.search(r"-m steps ([\w-]+)", instruction)
    return f"RUN vbuild-step {ours[1]}" if ours else instruction[:120]


class Monitor:
    def __init__(
        self,
        row: Row,
        display: Display,
        log: TextIO,
        locks: Locks,
        redact: Callable[[str], str],
        mounts: str,
        reasons: Sequence[str] = (),
    ) -> None:
        """`mounts` names the locked mounts of the compile step, for those who wait for them."""
        self.row, self._display, self._log = row, display, log
        self._locks, self._redact, self._mounts, self._reasons = locks, redact, mounts, reasons
        self.error: list[str] = []
        """What a step gave as the cause of its failure."""
        self.tail: deque[str] = deque(maxlen=15)
        self.clipped = False
        self.failed_imports: list[str] = []
        self._kind = ""
        self._seen: set[int] = set()
        self._unsaid: dict[int, tuple[Step, float]] = {}
        self._claim = ExitStack()
        self._asked_at: float | None = None

    def close(self) -> None:
        self._claim.close()
        self.row.waiting = self.row.progress = ""
        self._log.flush()

    def on_step(self, step: Step) -> None:
        if step.error and step.instruction.startswith("importing cache"):
            self.failed_imports.append(step.error)
        if step.instruction == _COMPILE:
            if step.done or step.transfers:
                self._claim.close()
                self._asked_at, self.row.waiting = None, ""
            elif step.started and id(step) not in self._seen:
                self._asked_at = time.monotonic()
        if step.progress and not step.done:
            self.row.progress = step.progress
        if step.started and not step.cached and id(step) not in self._seen:
            self._seen.add(id(step))
            self._unsaid[id(step)] = step, time.monotonic()
            if step.is_run or step.instruction.startswith(("FROM", "exporting")):
                self.row.stage, self.row.progress = step.stage or "export", ""
        if step.done and not step.transfers:
            self._announce(step)

    def _announce(self, step: Step) -> None:
        """Not at its start: a step whose layer is being fetched from a cache starts too."""
        if not self._unsaid.pop(id(step), None) or step.cached or step.stage in ("", "internal"):
            return
        self._log.write(self._redact(f"=> {step.stage}: {step.instruction}\n"))
        if step.is_run:
            self.tail.clear()
            if self._reasons:
                self._display.note(self.row, "rebuilding: " + "; ".join(self._reasons))
                self._reasons = ()
            self._display.stage(self.row, step.stage, self._redact(_short(step.instruction)))

    def on_line(self, step: Step, line: str) -> None:
        self._announce(step)
        line = self._redact(line)
        self._log.write(f"{line}\n")
        line = printable(line)
        self.clipped = self.clipped or CLIPPED in line
        if message := _MESSAGE.search(line):
            self._on_message(message[1], message[2])
            return
        if progress := PROGRESS.match(line):
            self.row.progress = progress[1]
        self.tail.append(line[:300])
        self._display.output(self.row, line)

    def _on_message(self, kind: str | None, text: str) -> None:
        self._kind = kind or self._kind
        if self._kind == "error":
            self.error = [text] if kind else [*self.error[:60], text]
        elif self._kind == "warning":
            self._display.warning(self.row, f"warning: {text}" if kind else f"  {text}")
        elif text == "compiling":
            self._claim.close()
            self._claim.enter_context(claim(self._mounts, self.row.name))
            self._asked_at, self.row.waiting = None, ""
        elif counts := _STATISTICS.fullmatch(text):
            self.row.hits, self.row.misses = int(counts[1]), int(counts[2])
            self._display.output(self.row, text)
        else:
            self._display.note(self.row, text)

    def on_tick(self) -> None:
        self._locks.stop.check()
        for step, began in list(self._unsaid.values()):
            if not step.transfers and time.monotonic() - began > _START_SECONDS:
                self._announce(step)
        waited = time.monotonic() - self._asked_at if self._asked_at else 0
        if waited > 0.5 and (self.row.waiting or holders(self._mounts) or waited > _START_SECONDS):
            if not self.row.waiting:
                self._claim.enter_context(claim(self._mounts, self.row.name, waiting=True))
            self._locks.on_wait(describe_wait(self._mounts))
            self._locks.check_timeout(self._mounts, time.monotonic() - waited)
