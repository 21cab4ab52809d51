"""Host locks, for what BuildKit cannot see.

They are always taken in this order, so no two builds can wait for each other: a project's caches,
a target in an output folder, a place among the builds, a cache folder.
"""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from vbuild.errors import BuildError
from vbuild.host.claims import Claim, claim, holders, lock_folder
from vbuild.host.flock import LockFile
from vbuild.host.stop import Stop

_BUILDS = "a place among the builds"
_POLL_SECONDS = 0.05


def describe_wait(lock: str, claims: Sequence[Claim] = ()) -> str:
    held_by = list(dict.fromkeys(map(str, claims or holders(lock))))
    more = f" and {len(held_by) - 2} more" if len(held_by) > 2 else ""
    return f"{lock}, held by {', '.join(held_by[:2])}{more}" if held_by else lock


def _file(lock: str) -> LockFile:
    name = hashlib.sha256(lock.encode(errors="replace")).hexdigest()[:24]
    return LockFile(lock_folder() / f"{name}.lock")


@dataclass(frozen=True)
class Locks:
    """Acquires the host locks for one target."""

    target: str
    timeout: float | None
    stop: Stop
    on_wait: Callable[[str], None]
    """Called with what is waited for, and with "" when the wait is over."""

    def caches(self, project: str, *, alone: bool = False) -> AbstractContextManager[None]:
        """Builds share this one. Pruning takes it alone."""
        return self._hold(f"the caches of {project}", shared=not alone)

    def output(self, project: str, folder: Path) -> AbstractContextManager[None]:
        return self._hold(f"{project} {self.target} in {folder.resolve()}")

    def cache_folder(self, folder: Path, *, write: bool) -> AbstractContextManager[None]:
        return self._hold(f"the cache in {folder.resolve()}", shared=not write)

    @contextmanager
    def build(self, limit: int) -> Iterator[None]:
        """Wait for a free place. The smallest --max-builds of all running builds applies."""
        with ExitStack() as held:

            def enter() -> bool:
                with _file(_BUILDS) as mutex:
                    mutex.lock()
                    running = holders(_BUILDS)
                    if len(running) >= min([limit, *(other.limit for other in running)]):
                        return False
                    held.enter_context(claim(_BUILDS, self.target, limit=limit))
                    return True

            self._wait(_BUILDS, enter)
            yield

    def check_timeout(self, lock: str, since: float) -> None:
        if self.timeout is not None and time.monotonic() - since >= self.timeout:
            raise BuildError(
                f"gave up after {self.timeout:g} s of waiting for {describe_wait(lock)}",
                hint="Raise --lock-timeout. `vbuild status` shows who builds and who waits.",
            )

    @contextmanager
    def _hold(self, lock: str, *, shared: bool = False) -> Iterator[None]:
        with _file(lock) as file:
            self._wait(lock, lambda: file.try_lock(shared=shared))
            with claim(lock, self.target):
                yield

    def _wait(self, lock: str, enter: Callable[[], bool]) -> None:
        self.stop.check()
        if enter():
            return
        since = time.monotonic()
        with claim(lock, self.target, waiting=True):
            while not enter():
                self.stop.check()
                self.check_timeout(lock, since)
                self.on_wait(describe_wait(lock))
                time.sleep(_POLL_SECONDS)
        self.on_wait("")
