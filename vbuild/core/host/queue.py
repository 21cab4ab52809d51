"""The first-come, first-served queue for a host lock.

The queue consists of the lock's waiting claims, each with a ticket number. A waiter rereads them
when a claim that blocks it ends, and once a second in case it has missed something.
"""

import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from vbuild.core.host import claims
from vbuild.core.host.claims import Claim
from vbuild.core.host.flock import LockFile

_LOOK_SECONDS = 0.05
_READ_SECONDS = 1
_MUTEX_SECONDS = 0.002
# A waiter that has not touched its claim for this long, as after Ctrl-Z, is skipped.
_SILENT_SECONDS = 10


class Waiter:
    def __init__(self, wanted: Claim, take: Callable[[list[Claim]], bool], held: ExitStack) -> None:
        """`take` gets the holders, and returns whether it got the lock. `held` keeps the claim."""
        self._wanted, self._take, self._held = wanted, take, held
        self._queued = ExitStack()
        self._file: Path | None = None
        self.in_the_way: dict[Path, Claim] = {}
        """The holders, and the waiters that come first."""

    def __enter__(self) -> "Waiter":
        return self

    def __exit__(self, *_: object) -> None:
        self._queued.close()

    def try_to_enter(self, check: Callable[[], None]) -> bool:
        """Take the lock if it is this waiter's turn. Otherwise join the queue, or stay in it."""
        wanted = self._wanted
        with claims.lock_file(f"the queue for {wanted.key}") as mutex:
            while not mutex.try_lock():
                check()
                time.sleep(_MUTEX_SECONDS)
            others = {
                path: other
                for path, other in claims.read_claims().items()
                if other.key == wanted.key and path != self._file
            }
            if not self._file:
                last = max((other.ticket for other in others.values()), default=0)
                wanted = self._wanted = wanted._replace(ticket=last + 1)
            self.in_the_way = {p: other for p, other in others.items() if self._yields_to(p, other)}
            is_next = not any(other.waiting for other in self.in_the_way.values())
            if is_next and self._take([other for other in others.values() if not other.waiting]):
                self._held.enter_context(claims.stake(wanted._replace(since=time.time())))
                self._queued.close()
                return True
            if self._file:
                self._file.touch()
            else:
                self._file = self._queued.enter_context(claims.stake(wanted._replace(waiting=True)))
        return False

    def _yields_to(self, path: Path, other: Claim) -> bool:
        if other.shared and self._wanted.shared:
            return False
        return not other.waiting or (other.ticket < self._wanted.ticket and _gives_signs(path))

    def sleep(self, check: Callable[[], None]) -> None:
        """Sleep until it is worth trying again. `check` may raise to end the wait."""
        until = time.monotonic() + _READ_SECONDS
        with ExitStack() as stack:
            try:
                files = [stack.enter_context(LockFile(p, create=False)) for p in self.in_the_way]
            except OSError:
                return
            while time.monotonic() < until:
                check()
                time.sleep(_LOOK_SECONDS)
                if not files or any(file.try_lock(shared=True) for file in files):
                    return


def _gives_signs(path: Path) -> bool:
    try:
        return time.time() - path.stat().st_mtime < _SILENT_SECONDS
    except FileNotFoundError:
        return False
