"""What a target's build did, for `vbuild report`. Times are seconds since the run began."""

import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from vbuild.common.protocol import events

_BETWEEN_STEPS = "vbuild and Docker, between the steps"


class Phase(NamedTuple):
    """A phase lasts until the next one starts."""

    start: float
    name: str
    is_wait: bool = False


@dataclass
class Timeline:
    phases: list[Phase] = field(default_factory=lambda: [Phase(0, "read the project")])
    calls: list[events.CallEnded] = field(default_factory=list)
    memory: list[tuple[float, int]] = field(default_factory=list)
    """Pairs of a time, and the most that the compilers have had together since the pair before."""
    slots: int = 0
    memory_bytes: int = 0
    commands_replayed: int = 0
    end: float = 0


class Recorder:
    """Several things may go on at once. The phase is a wait, or else the one that began last."""

    def __init__(self, began: float) -> None:
        """`began` is the run's start, by `time.monotonic`."""
        self.timeline, self._began = Timeline(), began
        self._going_on: dict[Hashable, str] = {}
        self._waiting_for = self._aside = ""
        self._sized_at = 0.0

    @property
    def now(self) -> float:
        return round(time.monotonic() - self._began, 3)

    def begin(self, key: Hashable, name: str) -> None:
        self._going_on[key] = name
        self._note_phase()

    def end(self, *keys: Hashable) -> None:
        for key in keys:
            self._going_on.pop(key, None)
        self._note_phase()

    def wait(self, what: str) -> None:
        """An empty text ends the wait."""
        self._waiting_for = what
        self._note_phase()

    @contextmanager
    def aside(self, name: str) -> Iterator[None]:
        """Count all of some work as one phase, and leave out its compiles."""
        self._aside = name
        try:
            yield
        finally:
            self._aside = ""
            self._note_phase()

    def _note_phase(self) -> None:
        work = self._aside or next(reversed(self._going_on.values()), _BETWEEN_STEPS)
        phase = Phase(self.now, self._waiting_for or work, bool(self._waiting_for))
        if phase[1:] != self.timeline.phases[-1][1:]:
            self.timeline.phases.append(phase)
        self.timeline.end = phase.start

    def add(self, step: Hashable, event: events.Measurement) -> None:
        timeline = self.timeline
        match None if self._aside else event:
            case events.Phase(name):
                self.begin(step, name)
            case events.BuildSized(slots, memory):
                timeline.slots, timeline.memory_bytes, self._sized_at = slots, memory, self.now
            case events.CallEnded() as call:
                timeline.calls.append(call.later_by(self._sized_at))
            case events.MemoryUse(used):
                timeline.memory.append((self.now, used))
            case events.CommandsReplayed(count):
                timeline.commands_replayed = count
