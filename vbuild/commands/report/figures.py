"""The figures of one target's build, as the text, the page and the JSON all show them."""

import heapq
import math
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from vbuild.common.protocol.events import CallEnded
from vbuild.common.protocol.files import file_digest
from vbuild.common.wheelcheck import WheelError
from vbuild.common.wheelcheck.fatbin import name_of
from vbuild.core.kernels.cures import size_cures
from vbuild.core.kernels.sizes import WheelSizes, measure_wheel
from vbuild.core.report.saved import SavedBuild
from vbuild.core.report.words import counted, duration

_MOST_SHARDS = 32
# Shards must save this share of a build and these seconds, as each needs a machine.
_LEAST_SHARE, _LEAST_SECONDS = 0.2, 120
# The best number of shards is the smallest that comes this near to the fastest.
_NEAR = 0.1
_SHORTEST_WAIT = 0.5
# Waits for one holder are added up.
_PASSING_DETAILS = re.compile(r", since [\d:]+(?=\))|, with \d+ ahead in the queue$")


class Span(NamedTuple):
    name: str
    start: float
    seconds: float
    is_wait: bool


@dataclass
class Report:
    build: SavedBuild
    sizes: WheelSizes | None
    """None if the build has made no wheel, or if that is gone or has been replaced."""

    @classmethod
    def of(cls, build: SavedBuild) -> "Report":
        try:
            wheel = Path(build.wheel or "")
            is_same = build.wheel and build.sha256 in (None, file_digest(wheel).hex())
            return cls(build, measure_wheel(wheel, tries_compression=True) if is_same else None)
        except (OSError, WheelError):
            return cls(build, None)

    @cached_property
    def spans(self) -> list[Span]:
        phases = self.build.timeline.phases
        ends = [*(phase.start for phase in phases[1:]), self.build.timeline.end]
        return [
            Span(phase.name, phase.start, end - phase.start, phase.is_wait)
            for phase, end in zip(phases, ends, strict=True)
            if end > phase.start
        ]

    def _totals(self, *, of_waits: bool) -> dict[str, float]:
        totals: defaultdict[str, float] = defaultdict(float)
        for span in (span for span in self.spans if span.is_wait == of_waits):
            totals[_PASSING_DETAILS.sub("", span.name)] += span.seconds
        return totals

    @cached_property
    def phases(self) -> dict[str, float]:
        """The seconds of each phase, in the order in which they first began."""
        return self._totals(of_waits=False)

    @cached_property
    def waits(self) -> dict[str, float]:
        waits = self._totals(of_waits=True)
        return {what: seconds for what, seconds in waits.items() if seconds >= _SHORTEST_WAIT}

    @cached_property
    def calls(self) -> list[CallEnded]:
        return sorted(self.build.timeline.calls, key=lambda call: call.start)

    def finished(self, *, links: bool) -> list[CallEnded]:
        return [call for call in self.calls if call.is_link == links and call.outcome == "ok"]

    def slowest(self, count: int) -> list[CallEnded]:
        return heapq.nlargest(count, self.calls, key=lambda call: call.seconds)

    def hungriest(self, count: int) -> list[CallEnded]:
        return heapq.nlargest(count, self.calls, key=lambda call: call.peak_bytes)

    @property
    def peak_memory(self) -> int:
        """The most that the compilers had together. A short compile may end between two looks."""
        together = (used for _, used in self.build.timeline.memory)
        return max([0, *together, *(call.peak_bytes for call in self.calls)])

    @cached_property
    def cures(self) -> list[str]:
        return [*self._shards(), *(size_cures(self.sizes) if self.sizes else ())]

    def _shards(self) -> list[str]:
        """Each shard, and then the final build, repeats all that this build did but compile."""
        compiles = self.finished(links=False)
        work = sum(call.seconds * max(1, call.threads) for call in compiles)
        longest = max((call.seconds for call in compiles), default=0)
        whole, slots = sum(self.phases.values()), max(1, self.build.timeline.slots)
        rest = max(0, whole - _busy_seconds(compiles))
        times = {n: 2 * rest + max(longest, work / slots / n) for n in range(2, _MOST_SHARDS + 1)}
        count = next(n for n in times if times[n] <= (1 + _NEAR) * times[_MOST_SHARDS])
        if (gain := whole - times[count]) < max(_LEAST_SECONDS, _LEAST_SHARE * whole):
            return []
        return [
            f"Save about {duration(gain)} ({gain / whole:.0%}) of such a build in CI: set "
            f'"ci.shards" to {count}, for {counted(count, "machine")} like this one. More would '
            f"save little, as the slowest file takes {duration(longest)}, and the work besides "
            f"compiling {duration(rest)}."
        ]

    def as_json(self) -> dict[str, Any]:
        build, timeline, sizes = self.build, self.build.timeline, self.sizes
        modules = [
            {
                "path": name,
                "bytes": module.size,
                "zipped_bytes": module.zipped,
                "zipped_bytes_by_gpu": {name_of(g): n for g, n in sorted(module.by_gpu.items())},
            }
            for name, module in (sizes.modules if sizes else {}).items()
        ]
        return {
            "name": build.target,
            "status": build.status,
            "error": build.error,
            "log": build.log,
            "seconds": timeline.end,
            "phases": [{"name": n, "seconds": round(s, 3)} for n, s in self.phases.items()],
            "waits": [{"for": n, "seconds": round(s, 3)} for n, s in self.waits.items()],
            "commands_replayed": timeline.commands_replayed,
            "compiles": [_as_json(call, "source") for call in self.calls if not call.is_link],
            "links": [_as_json(call, "output") for call in self.calls if call.is_link],
            "wheel": build.wheel,
            "wheel_bytes": sizes.zipped if sizes else None,
            "modules": modules,
            "cures": self.cures,
        }


def _busy_seconds(by_start: list[CallEnded]) -> float:
    """Return the time during which at least one of the calls ran."""
    busy, until = 0.0, -math.inf
    for call in by_start:
        end = max(until, call.start + call.seconds)
        busy, until = busy + end - max(until, call.start), end
    return busy


def _as_json(call: CallEnded, key: str) -> dict[str, Any]:
    return {
        key: call.name,
        "seconds": call.seconds,
        "cpu_seconds": call.cpu_seconds,
        "peak_bytes": call.peak_bytes,
        "start": call.start,
        "waited_seconds": call.waited,
        "outcome": call.outcome,
    }
