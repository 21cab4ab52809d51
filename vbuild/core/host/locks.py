"""Host locks, for the resources that BuildKit does not guard.

To prevent deadlocks they are always taken in this order: an install's folder, a project's caches, a
target in an output folder, a --max-builds slot, a cache folder.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from vbuild.core.errors import BuildError
from vbuild.core.host.claims import Claim, lock_file, new_claim
from vbuild.core.host.queue import Waiter
from vbuild.core.host.stop import Stop

# Every release of vbuild on a host must use the same name for a lock, so names cannot be reworded.
_BUILDS = "a place among the builds"


def describe_wait(lock: str, in_the_way: Iterable[Claim]) -> str:
    claims = sorted(in_the_way, key=lambda claim: claim.since)
    held_by = list(dict.fromkeys(str(claim) for claim in claims if not claim.waiting))
    more = f" and {len(held_by) - 2} more" if len(held_by) > 2 else ""
    text = f"{lock}, held by {', '.join(held_by[:2])}{more}" if held_by else lock
    ahead = [claim for claim in claims if claim.waiting]
    if ahead and not held_by:
        return f"{text}, behind {ahead[0]}"
    return f"{text}, with {len(ahead)} ahead in the queue" if ahead else text


@dataclass(frozen=True)
class Locks:
    """Acquires the host locks for one target."""

    target: str
    timeout: float | None
    stop: Stop
    on_wait: Callable[[str], None]
    """Called with what is waited for, and with "" when the wait is over."""

    @classmethod
    def of_command(cls, timeout: float | None, say: Callable[[str], None]) -> "Locks":
        """Return the locks for work outside a build, which has no display to show its waits."""
        said = {""}

        def on_wait(what: str) -> None:
            if what not in said:
                said.add(what)
                say(f"waiting for {what}")

        return cls("", timeout, Stop(), on_wait)

    def caches(
        self, project: str, builder: str, *, alone: bool = False
    ) -> AbstractContextManager[None]:
        """Lock a project's caches: shared for builds, and exclusively (`alone`) for pruning.

        `builder` is the builder's identity.
        """
        return self._hold(f"the caches of {project}", shared=not alone, builder=builder)

    def output(self, project: str, folder: Path) -> AbstractContextManager[None]:
        return self._hold(f"{project} {self.target} in {folder.resolve()}")

    def install(self, folder: Path) -> AbstractContextManager[None]:
        """Lock an environment, or the folder of an install's wheels."""
        return self._hold(f"the install into {folder.resolve()}")

    def cache_folder(self, folder: Path, *, write: bool) -> AbstractContextManager[None]:
        return self._hold(f"the cache in {folder.resolve()}", shared=not write)

    @contextmanager
    def build(self, limit: int) -> Iterator[None]:
        """Wait for a free place. The smallest --max-builds of all running builds applies."""

        def has_room(running: list[Claim]) -> bool:
            return len(running) < min([limit, *(other.limit for other in running)])

        with ExitStack() as held:
            self._wait(new_claim(_BUILDS, self.target)._replace(limit=limit), has_room, held)
            yield

    def check_timeout(self, what: str, since: float) -> None:
        if self.timeout is not None and time.monotonic() - since >= self.timeout:
            raise BuildError(
                f"gave up after {self.timeout:g} s of waiting for {what}",
                hint="Raise --lock-timeout. `vbuild status` shows who builds and who waits.",
            )

    @contextmanager
    def _hold(self, lock: str, *, shared: bool = False, builder: str = "") -> Iterator[None]:
        wanted = new_claim(lock, self.target, builder=builder)._replace(shared=shared)
        # Release the claim last, so the lock is already free when a waiter notices.
        with ExitStack() as held, lock_file(wanted.key) as file:
            self._wait(wanted, lambda _: file.try_lock(shared=shared), held)
            yield

    def _wait(self, wanted: Claim, take: Callable[[list[Claim]], bool], held: ExitStack) -> None:
        since, what = time.monotonic(), ""

        def check() -> None:
            self.stop.check()
            self.check_timeout(what, since)

        self.stop.check()
        with Waiter(wanted, take, held) as waiter:
            while not waiter.try_to_enter(self.stop.check):
                what = describe_wait(wanted.lock, waiter.in_the_way.values())
                check()
                self.on_wait(what)
                waiter.sleep(check)
        if what:
            self.on_wait("")
