"""The calls at a broker: which one goes next, what each needs, and what is noted when it ends."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from vbuild.common.protocol.budget import GIB
from vbuild.common.protocol.events import CallEnded, Event, Note
from vbuild.container.compile import measurements, slots
from vbuild.container.compile.estimates import Estimates
from vbuild.container.compile.measurements import Figure
from vbuild.container.compile.slot_pools import MEMORY_SLOT, Sizes

# A call is admitted with this much more than it took last time.
_MARGIN = 1.25
_FEW_EDITS = 10
# BuildKit keeps 2 MiB of a stream, and the step's error must still fit.
_EVENT_BYTES, _BYTES_BESIDES_NAME = 1_500_000, 190


@dataclass(eq=False)
class Call:
    pid: int
    threads: int
    useful: int
    kind: str
    may_repeat: bool = True
    kills: int = 0
    """How often it has been killed for memory."""
    memory: int = 0
    """The memory slots for each thread."""
    name: str = ""
    """A probe has none, and is not measured."""
    seconds: float = 0
    """The expected CPU time."""
    is_edited: bool = False
    """Whether its source has changed since the last build, and so may not compile."""
    needs_slot: bool = False
    """Whether it is known to take too much memory to go ahead without one."""
    asked: float = field(default_factory=time.monotonic)
    is_next: threading.Event = field(default_factory=threading.Event)
    began: float = 0
    granted: int = 0
    held: set[int] = field(default_factory=set)
    """Its slots. Memory that it has taken while running is among them."""
    peak: int = 0
    """The most that its large processes were seen to have together."""
    was_stopped: bool = False
    """Whether the broker has ended it, to make room for a larger one."""


def next_call(waiting: Collection[Call], running: Collection[Call], sizes: Sizes) -> Call | None:
    """Probes go first, as they have time limits, and then edited files, and then the longest."""
    largest = max((call.memory * call.threads for call in running), default=0)

    def rank(call: Call) -> tuple[bool, bool, float, float]:
        is_probe = call.kind in (slots.PROBE, slots.SCRIPTED)
        return not is_probe, not call.is_edited, -call.seconds, call.asked

    if not (first := min(waiting, key=rank, default=None)):
        return None
    # While it must wait for a large call to end, smaller ones can use the other CPUs.
    if first.memory * first.threads + largest > sizes.memory:
        fitting = (
            c for c in waiting if c.memory * c.threads <= min(largest - 1, sizes.memory - largest)
        )
        return min(fitting, key=rank, default=first)
    return first


class Ledger:
    """Says what each call needs, and takes note of what it took."""

    def __init__(self, estimates: Estimates, sizes: Sizes, send: Callable[[Event], None]) -> None:
        self._estimates, self._sizes, self._send = estimates, sizes, send
        self.log = ""
        """The name of the log for the figures. Without one, none is kept."""
        self.tree = ""
        """The start of a name that events leave out."""
        self.edited: Collection[str] = ()
        self.has_extra_jobs = False
        """Whether the build tool has more jobs than would be safe without the broker."""
        self.seconds = 0.0
        """The CPU time of all calls."""
        self._event_bytes, self._began = 0, time.monotonic()

    def estimate(self, call: Call) -> None:
        default = self._sizes.job_memory * MEMORY_SLOT / _MARGIN
        usual = math.ceil(
            round(self._estimates.memory(call.name, default) * _MARGIN / MEMORY_SLOT, 3)
        )
        call.needs_slot = bool(call.memory) or self._estimates.memory(call.name, 0) > GIB
        call.memory = min(self._sizes.memory, max(call.memory, usual))
        call.threads = max(1, min(call.threads, self._sizes.memory // max(1, call.memory)))
        call.seconds = self._estimates.seconds(call.name)
        # After many edits, as from a merge, the long files matter more.
        call.is_edited = call.name in self.edited and len(self.edited) <= _FEW_EDITS

    def end(self, call: Call, code: int, cpu: float, peak: int, looks_killed: bool) -> str:
        """Return the answer for slots.py."""
        # The kernel's peak is that of the largest process, and so of one of nvcc's threads.
        together, peak = max(peak, call.peak), max(peak, call.peak // max(1, call.granted))
        is_killed, whole = bool(code) and (looks_killed or call.was_stopped), self._sizes.memory
        was_alone = call.kills and call.granted and call.memory == whole and not call.was_stopped
        outcome = "failed" if code and not is_killed else "ok"
        if is_killed:
            outcome = "stopped" if call.was_stopped else "killed"
        self.seconds += cpu
        if call.name:
            self._report(call, cpu, together, outcome)
        if call.name and (not code or (is_killed and was_alone)):
            self._estimates.add(call.name, Figure(cpu, peak))
            if self.log:
                measurements.add_to_log(self.log, call.name, Figure(cpu, peak))
        if not (is_killed and call.may_repeat):
            return slots.DONE
        what = self._short(call) or "a probe"
        if was_alone:
            return (
                f"{slots.TOO_LARGE}{what} was killed, most likely for lack of memory, even when "
                f"it ran alone. It needs more than the {peak / GIB:.1f} GiB that it had taken by "
                f"then, and the builder has {whole * MEMORY_SLOT / GIB:.1f} GiB"
            )
        how = "was stopped for a larger one" if call.was_stopped else "was killed"
        self._send(Note(f"the compilers ran out of memory: {what} {how}, and runs again"))
        kills = call.kills + (not call.was_stopped)
        more = max(math.ceil(2 * peak / MEMORY_SLOT), call.memory * (1 if call.was_stopped else 2))
        return f"{slots.AGAIN}{kills} {whole if kills > 1 else min(whole, more)}"

    def note_the_rest(self) -> None:
        """Note the CPU time outside the calls, if this build has compiled most of the project."""
        if self.seconds and self.seconds >= self._estimates.total_seconds / 2:
            self._note_unmeasured(sum(os.times()[2:4]) - self.seconds)

    def note_that_jobs_are_limited(self) -> None:
        """No later build gets extra jobs."""
        self._note_unmeasured(sys.maxsize)

    def _note_unmeasured(self, seconds: float) -> None:
        most = max(seconds, self._estimates.unmeasured_seconds or 0)
        measurements.add_to_log(self.log, measurements.UNMEASURED, Figure(most))

    def _short(self, call: Call) -> str:
        return call.name.removeprefix(measurements.LINK).removeprefix(self.tree)

    def _report(self, call: Call, cpu: float, peak: int, outcome: str) -> None:
        self._event_bytes += len(call.name) + _BYTES_BESIDES_NAME
        if self._event_bytes < _EVENT_BYTES:
            start, waited = round(call.began - self._began, 3), round(call.began - call.asked, 3)
            used = round(time.monotonic() - call.began, 3), cpu, peak, call.granted
            is_link, name = call.kind == slots.LINK, self._short(call)
            self._send(CallEnded(name, is_link, outcome, start, waited, *used))
