"""Tell what a compile step is waiting for: its locked cache mounts, or a compile slot.

In BuildKit's output, a step that waits for a mount looks like one that is slow to start. So each
running compile records a claim to its mounts on the host, and a step counts as waiting only while
another compile has a claim.
"""

import os
import time
from contextlib import ExitStack

from vbuild.common.protocol.events import SlotsHeld
from vbuild.core.host.claims import Claim, holders, live_claims, new_claim, stake
from vbuild.core.host.locks import Locks, describe_wait

_LOOK_SECONDS = 0.5
_SLOT = "a compile slot, which other builds on the builder are using"
_HELD = (" compile slot", " compile slots")


class CompileWait:
    def __init__(self, locks: Locks, mounts: str, builder: str) -> None:
        """`mounts` describes the mounts in messages. `builder` is the builder's identity."""
        self._locks, self._mounts, self._builder = locks, mounts, builder
        self._claim, self._slot_claim, self._held_claim = ExitStack(), ExitStack(), ExitStack()
        self._looked_at: float | None = None
        self._waited = 0.0
        self._is_waiting = False

    def begin(self) -> None:
        """Record that BuildKit has scheduled the step."""
        self._looked_at = time.monotonic()

    def acquired(self) -> None:
        """Record that the step's program is running, which means that it holds the mounts."""
        self.end()
        self._stake(waiting=False)

    def for_slot(self, is_waiting: bool) -> None:
        """Record that the step has started or stopped waiting for a slot."""
        self._slot_claim.close()
        if is_waiting:
            own = new_claim(_SLOT, self._locks.target, waiting=True)
            self._slot_claim.enter_context(stake(own))
        self._locks.on_wait(describe_wait(_SLOT, self._slot_holders()) if is_waiting else "")

    def _slot_holders(self) -> list[Claim]:
        on_builder = (claim for claim in live_claims() if claim.builder == self._builder)
        own = os.getpid(), self._locks.target
        return [c for c in on_builder if c.lock.endswith(_HELD) and (c.pid, c.target) != own]

    def holds_slots(self, held: SlotsHeld) -> None:
        """Record how many slots the step's compilers use, for `vbuild status`."""
        self._held_claim.close()
        if held.count:
            own = new_claim(held.describe(), self._locks.target, builder=self._builder)
            self._held_claim.enter_context(stake(own))

    def end(self) -> None:
        self._held_claim.close()
        self.for_slot(False)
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
            self._stake(waiting=True)
        self._locks.on_wait(what := describe_wait(self._mounts, held_by))
        self._locks.check_timeout(what, now - self._waited)

    def _stake(self, *, waiting: bool) -> None:
        own = new_claim(self._mounts, self._locks.target, waiting=waiting, builder=self._builder)
        self._claim.enter_context(stake(own))

    def _stop_waiting(self) -> None:
        if self._is_waiting:
            self._is_waiting = False
            self._claim.close()
            self._locks.on_wait("")
