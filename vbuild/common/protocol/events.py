"""What a step tells the host, as typed events.

A step writes each event as one line on its stderr. It sends all other output, its children's
included, to stdout, so nothing that a project prints can be mistaken for an event.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

_PREFIX = "::vbuild::"
# The host reads lines of up to 64 KiB, and JSON writes a character in at most six bytes.
_LONGEST_TEXT = 10_000
# The progress prefix of ninja and make. It is only displayed, and affects nothing else.
BUILD_TOOL_PROGRESS = re.compile(r"\[ *(\d+/\d+|\d+%)\] ")


@dataclass(frozen=True)
class Event:
    def describe(self) -> str:
        """The event as a line of a log."""
        raise NotImplementedError


@dataclass(frozen=True)
class Note(Event):
    text: str

    def describe(self) -> str:
        return self.text


@dataclass(frozen=True)
class StepWarning(Event):
    text: str

    def describe(self) -> str:
        return "warning: " + self.text.replace("\n", "\n  ")


@dataclass(frozen=True)
class StepFailed(Event):
    text: str
    """What went wrong and, on the lines after the first, what to do."""

    def describe(self) -> str:
        return "error: " + self.text.replace("\n", "\n  ")


@dataclass(frozen=True)
class CompileStarted(Event):
    """The compile step runs, so it holds its locked cache mounts."""

    def describe(self) -> str:
        return "compiling"


@dataclass(frozen=True)
class SlotWait(Event):
    """The build has started or stopped waiting for a slot, with none of its compilers running."""

    is_waiting: bool

    def describe(self) -> str:
        return "waiting for a compile slot" if self.is_waiting else "got a compile slot"


@dataclass(frozen=True)
class SlotsHeld(Event):
    """The number of compile slots that the build's compilers use has changed."""

    count: int

    def describe(self) -> str:
        return f"{self.count} compile slot{'' if self.count == 1 else 's'}"


@dataclass(frozen=True)
class CacheStatistics(Event):
    hits: int
    misses: int

    def describe(self) -> str:
        return f"compiler cache: hits {self.hits}, misses {self.misses}"


@dataclass(frozen=True)
class LogClipped(Event):
    """The step leaves out some output from here on, to stay within BuildKit's limit."""

    def describe(self) -> str:
        return "[output clipped here, for BuildKit's limit]"


@dataclass(frozen=True)
class RestartNeeded(Event):
    """The step fails so that it runs again, in a new container."""

    reason: str

    def describe(self) -> str:
        return f"starting again: {self.reason}"


@dataclass(frozen=True)
class WheelRejected(Event):
    """The backend's wheel cannot be repaired. The step has left it beside its full log."""

    def describe(self) -> str:
        return "the backend's wheel could not be repaired"


@dataclass(frozen=True)
class TimeLimitReached(Event):
    """The compile step ends here, for `--time-limit`."""

    def describe(self) -> str:
        return "the time is up, so the compile stops here"


@dataclass(frozen=True)
class Measurement(Event):
    """An event for `vbuild report`. It is in no log."""


@dataclass(frozen=True)
class Phase(Measurement):
    """The step begins a part of its work."""

    name: str


@dataclass(frozen=True)
class BuildSized(Measurement):
    slots: int
    memory_bytes: int


@dataclass(frozen=True)
class CallEnded(Measurement):
    """A compiler or a linker has just ended."""

    name: str
    is_link: bool
    outcome: str
    """`ok`, `failed`, `killed` for memory, or `stopped` by vbuild to make room."""
    start: float
    """The seconds since `BuildSized`."""
    waited: float
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    threads: int

    def later_by(self, seconds: float) -> CallEnded:
        return replace(self, start=round(self.start + seconds, 3))


@dataclass(frozen=True)
class MemoryUse(Measurement):
    """The most that the build's compilers have had together, since the last such event."""

    bytes: int


@dataclass(frozen=True)
class CommandsReplayed(Measurement):
    count: int


_KINDS = {k.__name__: k for k in (*Event.__subclasses__(), *Measurement.__subclasses__())}


def encode(event: Event, redact: Callable[[str], str] = str) -> bytes:
    values = {
        name: redact(value)[:_LONGEST_TEXT] if isinstance(value, str) else value
        for name, value in asdict(event).items()
    }
    line = json.dumps({"event": type(event).__name__, **values}, ensure_ascii=False)
    return f"{_PREFIX}{line}\n".encode(errors="replace")


def decode(line: str) -> Event | None:
    """Parse an event, or return None if the line is not one."""
    if not line.startswith(_PREFIX):
        return None
    try:
        values = dict(json.loads(line[len(_PREFIX) :]))
        return _KINDS[values.pop("event")](**values)
    except (ValueError, TypeError, KeyError):
        return None
