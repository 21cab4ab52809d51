"""buildx's `rawjson` progress, as steps and whole lines. Memory does not grow with the log."""

import base64
import json
import re
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Protocol

from vbuild.common.protocol.redact import Redactor

_LONGEST_LINE = 2**16
_STDERR = 2
_NAME = re.compile(r"\[(?:\S+/\S+ )?([^ \]]+)(?: +\d+/\d+)?\] +(.*)", re.DOTALL)
_STEP_NAME = re.compile(r"(?:vbuild-step|# step:) ([\w-]+)$")
_FLAGS = re.compile(r"^(\w+)(?: +--[a-z]+=\S+)+")


@dataclass(eq=False)
class Step:
    stage: str
    instruction: str
    started: bool = False
    done: bool = False
    cached: bool = False
    error: str = ""
    transfers: bool = False
    """The step is transferring data. For a RUN, this means that its layer comes from a cache."""
    progress: str = ""
    partial: dict[int, bytes] = field(default_factory=dict)
    """The unfinished last line of each stream."""

    @property
    def is_run(self) -> bool:
        return self.instruction.startswith("RUN ")

    @property
    def name(self) -> str:
        """The last word of `RUN ... vbuild-step NAME` or of `RUN ... # step: NAME`, or else ""."""
        found = _STEP_NAME.search(self.instruction)
        return found[1] if found else ""


class Listener(Protocol):
    def on_step(self, step: Step) -> None:
        """A step is new, or has changed."""

    def on_line(self, step: Step, line: str, *, is_stderr: bool) -> None: ...

    def on_tick(self) -> None:
        """Called several times a second. It may raise to end the build."""


class EventReader:
    def __init__(self, listener: Listener, redact: Redactor | None = None) -> None:
        """A very long line is split, but never in the middle of a secret that `redact` knows."""
        self.steps: dict[str, Step] = {}
        self.text: deque[str] = deque(maxlen=60)
        """What docker said outside the JSON, such as its last error."""
        self._listener, self._redact = listener, redact or Redactor()
        self._pending = b""
        self._object: list[bytes] = []

    def feed(self, chunk: bytes) -> None:
        *lines, self._pending = (self._pending + chunk).split(b"\n")
        for line in lines:
            # Until 0.15, buildx spreads each object over many lines.
            if not self._object and not line.startswith(b"{"):
                self.text.append(line.decode(errors="replace"))
                continue
            self._object.append(line)
            if line.endswith(b"}") and not line.startswith((b" ", b"\t")):
                data, self._object = b"".join(self._object), []
                try:
                    self._read(json.loads(data))
                except ValueError:
                    self.text.append(data.decode(errors="replace"))

    def close(self) -> None:
        self.feed(b"\n")
        for step in self.steps.values():
            self._flush(step)

    def _read(self, record: dict[str, Any]) -> None:
        # Until 0.15 the keys are capitalised too.
        record = _lower(record)
        updates = [_lower(vertex) for vertex in record.get("vertexes") or ()]
        for vertex in updates:
            self.steps.setdefault(vertex["digest"], _new_step(vertex.get("name") or ""))
        for log in map(_lower, record.get("logs") or ()):
            if step := self.steps.get(log["vertex"]):
                self._add(step, log.get("stream") or 1, base64.b64decode(log.get("data") or ""))
        for status in map(_lower, record.get("statuses") or ()):
            if step := self.steps.get(status["vertex"]):
                step.transfers = True
            if step and status.get("total"):
                step.progress = f"{(status.get('current') or 0) * 100 // status['total']}%"
                self._listener.on_step(step)
        for vertex in updates:
            # Ignore this: BuildKit also cancels its work on a step's cache key after a cache hit.
            if (vertex.get("error") or "").endswith("context canceled"):
                continue
            step = self.steps[vertex["digest"]]
            step.started, step.done = bool(vertex.get("started")), bool(vertex.get("completed"))
            step.cached, step.error = bool(vertex.get("cached")), vertex.get("error") or ""
            if step.done:
                self._flush(step)
            self._listener.on_step(step)

    def _add(self, step: Step, stream: int, data: bytes) -> None:
        data = step.partial.get(stream, b"") + data
        *lines, step.partial[stream] = data.replace(b"\r\n", b"\n").split(b"\n")
        if len(step.partial[stream]) > _LONGEST_LINE:
            piece, step.partial[stream] = self._redact.split(step.partial[stream])
            lines += [piece] if piece else []
        for line in lines:
            self._listener.on_line(step, line.decode(errors="replace"), is_stderr=stream == _STDERR)

    def _flush(self, step: Step) -> None:
        for stream in [stream for stream, rest in step.partial.items() if rest]:
            self._add(step, stream, b"\n")


def _lower(record: dict[str, Any]) -> dict[str, Any]:
    return {name.lower(): value for name, value in record.items()}


def _new_step(name: str) -> Step:
    found = _NAME.fullmatch(name)
    stage, instruction = found.groups() if found else ("", name)
    return Step(stage, " ".join(_FLAGS.sub(r"\1", instruction).split()))
