"""Tell whether a compile step is waiting for its locked cache mounts.

BuildKit shows a step that waits for a mount just as one that is slow to start. So each running
compile claims its mounts on the host, and a step counts as waiting only while another has a claim.
"""

import time
from contextlib import ExitStack

from vbuild.host.claims import claim, holders
from vbuild.host.locks import Locks, describe_wait

_LOOK_SECONDS = 0.25


class MountWait:
    def __init__(self, locks: Locks, mounts: str, builder: str) -> None:
        """`mounts` names the mounts for a person. `builder` is the builder's identity."""
        self._locks, self._mounts, self._builder = locks, mounts, builder
        self._claim = ExitStack()
        self._looked_at: float | None = None
        self._waited = 0.0
        self._is_waiting = False

    def begin(self) -> None:
        """BuildKit has scheduled the step."""
        self._looked_at = time.monotonic()

    def acquired(self) -> None:
        """The step's program runs, so it has the mounts."""
        self.end()
        self._claim.enter_context(claim(self._mounts, self._locks.target, builder=self._builder))

    def end(self) -> None:
        self._looked_at = None
        self._stop_waiting()
        self._claim.close()

    def poll(self) -> None:
        """Raises if the run was stopped, or if the wait has passed --lock-timeout."""
        self._locks.stop.check()
        now = time.monotonic()
        if self._looked_at is None or now - self._looked_at < _LOOK_SECONDS:
            return
        elapsed, self._looked_at = now - self._looked_at, now
        held_by = [other for other in holders(self._mounts) if other.builder in ("", self._builder)]
        if not held_by:
            self._stop_waiting()
            return
        if self._is_waiting:
            self._waited += elapsed
        else:
            self._is_waiting = True
            self._claim.enter_context(claim(self._mounts, self._locks.target, waiting=True))
        self._locks.on_wait(describe_wait(self._mounts, held_by))
        self._locks.check_timeout(self._mounts, now - self._waited)

    def _stop_waiting(self) -> None:
        if self._is_waiting:
            self._is_waiting = False
            self._claim.close()
            self._locks.on_wait("")
