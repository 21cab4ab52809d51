"""The compile slots that all builds on a builder share, and the queues for them.

A slot is a lock on one byte of a file, so the kernel frees it even if its holder is killed. Each
compiler thread takes a slot from its run's own pool, which enforces --jobs, and then a CPU and some
memory from the builder's pools.

A queue entry is also a lock, on one byte of a second file. The byte's offset is the arrival time.
Only the first entry in a queue may take slots. Each build has one entry, so builds take turns.
"""

import errno
import fcntl
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

MEMORY_SLOT = 2**29
_POOL_SIZE = 2**20
_CPU_POOL, _MEMORY_POOL, _FIRST_OWN_POOL = 0, 1, 2
# Offsets are microseconds of uptime, so this size is enough for a century.
_QUEUE_SIZE = 2**52
_BUILDERS_QUEUE, _OWN_QUEUES = 0, 2**10
# A build has a shared lock on this byte of the slots while it needs more memory than it holds.
_SHORT_OF_MEMORY = 0

Pause = Callable[[], bool]
"""A function that sleeps briefly, and returns whether to keep waiting."""


class Sizes(NamedTuple):
    run: int
    """The id of the `vbuild build`, whose targets share its own pool."""
    own: int
    cpus: int
    memory: int
    job_memory: int
    """The memory slots for each thread, where nothing has been measured."""


class _Pool(NamedTuple):
    number: int
    size: int


class Pools:
    """One build's access to the pools. A process may have only one, as locks are per process."""

    def __init__(self, folder: Path, sizes: Sizes) -> None:
        self._slots, self._queues = (
            os.open(folder / name, os.O_RDWR | os.O_CREAT, 0o666) for name in ("slots", "queues")
        )
        self.sizes = sizes
        self._held: set[int] = set()
        self._is_short = False
        self._own = _Pool(_FIRST_OWN_POOL + sizes.run, sizes.own)
        self._cpus, self._memory = _Pool(_CPU_POOL, sizes.cpus), _Pool(_MEMORY_POOL, sizes.memory)

    def close(self) -> None:
        os.close(self._slots)
        os.close(self._queues)
        # A thread that is still running must not use these descriptors once they are reassigned.
        self._slots = self._queues = -1

    def take(self, threads: int, memory: int, pause: Pause) -> set[int]:
        """Wait for the slots of `threads` threads, with `memory` slots for each.

        Return an empty set if `pause` ends the wait.
        """
        taken: set[int] = set()
        stages = {
            1 + self.sizes.run % _OWN_QUEUES: {self._own: threads},
            _BUILDERS_QUEUE: {self._cpus: threads, self._memory: threads * memory},
        }
        for queue, wanted in stages.items():
            with self._in_queue(queue) as is_first:
                while not (more := is_first() and self._may_start() and self._try_take(wanted)):
                    if not pause():
                        self.release(taken)
                        return set()
                taken |= more
        return taken

    def take_spare(self, memory: int) -> set[int]:
        """Take the slots for one more thread, if they are free and no other build is waiting."""
        return self.take(1, memory, lambda: False)

    def take_memory(self, most: int) -> set[int]:
        """Take what is free, ahead of the queue, for a compiler that is running already."""
        self._held |= (taken := self._take_free(self._memory, most))
        return taken

    def memory_in(self, slots: Iterable[int]) -> int:
        return sum(slot // _POOL_SIZE == _MEMORY_POOL for slot in slots)

    def hold_back(self, is_short: bool) -> None:
        """While any build is short of memory, none starts a compiler."""
        self._is_short = is_short
        # Another build may be testing the lock at this moment. The caller repeats this.
        with suppress(BlockingIOError, PermissionError):
            mode = fcntl.LOCK_SH | fcntl.LOCK_NB if is_short else fcntl.LOCK_UN
            fcntl.lockf(self._slots, mode, 1, _SHORT_OF_MEMORY)

    def _may_start(self) -> bool:
        if is_free := not self._is_short and _try_lock(self._slots, _SHORT_OF_MEMORY):
            fcntl.lockf(self._slots, fcntl.LOCK_UN, 1, _SHORT_OF_MEMORY)
        return is_free

    def release(self, slots: Iterable[int]) -> None:
        for slot in slots:
            fcntl.lockf(self._slots, fcntl.LOCK_UN, 1, slot)
            self._held.discard(slot)

    @contextmanager
    def _in_queue(self, queue: int) -> Iterator[Callable[[], bool]]:
        start, arrival = queue * _QUEUE_SIZE, time.monotonic_ns() // 1000
        while not _try_lock(self._queues, start + arrival):
            arrival += 1

        def is_first() -> bool:
            # Each earlier arrival holds a lock on one byte in this range.
            if is_free := _try_lock(self._queues, start, arrival):
                fcntl.lockf(self._queues, fcntl.LOCK_UN, arrival, start)
            return is_free

        try:
            yield is_first
        finally:
            fcntl.lockf(self._queues, fcntl.LOCK_UN, 1, start + arrival)

    def _try_take(self, wanted: dict[_Pool, int]) -> set[int]:
        """Take all the slots or none, so that two builds cannot deadlock while each holds some."""
        taken: set[int] = set()
        for pool, count in wanted.items():
            taken |= (more := self._take_free(pool, count))
            if len(more) < min(pool.size, count):
                self.release(taken)
                return set()
        self._held |= taken
        return taken

    def _take_free(self, pool: _Pool, most: int) -> set[int]:
        first = pool.number * _POOL_SIZE + 1
        others = (slot for slot in range(first, first + pool.size) if slot not in self._held)
        return set(islice((slot for slot in others if _try_lock(self._slots, slot)), most))


def _try_lock(file: int, offset: int, length: int = 1) -> bool:
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, length, offset)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EAGAIN):
            return False
        raise
    return True
