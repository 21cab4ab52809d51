"""Give one build's compilers their slots, one request at a time.

The compilers wait on a socket, and so use no CPU, while the broker waits in the builder's queue for
them. A build with short, sequential compiles, as in a configure step, would lose its slot after
each one and then wait behind another build's slow compile. To prevent that, the broker keeps a
build's last slot for a short time, called a turn.
"""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from vbuild.container.compile.slot_pools import Pools

# A turn ends at the first of three limits: its total compile time, the time since its last compile,
# and its age.
_TURN_BUSY_SECONDS, _TURN_IDLE_SECONDS, _TURN_SECONDS = 3, 3, 30
_LOOK_SECONDS = 0.02
_MOST_CONNECTIONS = 700
# A shorter wait is not reported.
_QUIET_SECONDS = 1
# Compilers that start together have all requested their slots within this time.
_SIBLINGS_SECONDS = 0.2


@dataclass
class _Turn:
    slots: set[int]
    threads: int
    began: float = field(default_factory=time.monotonic)
    busy: float = 0

    @property
    def is_over(self) -> bool:
        return self.busy > _TURN_BUSY_SECONDS or time.monotonic() - self.began > _TURN_SECONDS


class Broker:
    def __init__(self, pools: Pools, address: str, on_wait: Callable[[bool], None]) -> None:
        """`on_wait` is called with True when no compiler can run, and False when one can again."""
        self._pools, self._address, self._on_wait = pools, address, on_wait
        self._listener = socket.socket(socket.AF_UNIX)
        self._connections = threading.Semaphore(_MOST_CONNECTIONS)
        self._one_request = threading.Lock()
        self._changed = threading.Condition()
        """Guards the pools and all the attributes below."""
        self._running = self._asking = 0
        self._kept: _Turn | None = None
        self._idle_since = time.monotonic()
        self._is_closed = False

    def __enter__(self) -> None:
        self._listener.bind(self._address)
        self._listener.listen(4096)
        threading.Thread(target=self._accept, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._is_closed = True
            self._pools.close()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        """Accept a limited number of connections. The rest wait in the socket's backlog.

        A bare `make -j` can start thousands of compilers.
        """
        while not self._is_closed:
            self._connections.acquire()
            try:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()
            # The process has run out of file descriptors or threads. Wait for a compile to end.
            except (OSError, RuntimeError):
                self._connections.release()
                time.sleep(_SIBLINGS_SECONDS)

    def _serve(self, connection: socket.socket) -> None:
        with ExitStack() as stack, connection, suppress(OSError, ValueError):
            stack.callback(self._connections.release)
            threads, useful = map(int, connection.recv(64).split())
            if not (turn := self._acquire(threads)):
                return
            began, spare = time.monotonic(), self._take_idle(useful - threads)
            try:
                connection.sendall(str(threads + len(spare)).encode())
                # This returns when the compiler's process ends.
                connection.recv(1)
            finally:
                turn.busy += time.monotonic() - began
                self._finish(turn, set().union(*spare))

    def _acquire(self, threads: int) -> _Turn | None:
        """Wait for the slots of `threads` threads. Return None if the broker has closed."""
        with self._changed:
            self._asking += 1
        with self._one_request, self._changed:
            turn = self._wait(threads)
            self._asking, self._running = self._asking - 1, self._running + 1
        return turn

    def _wait(self, threads: int) -> _Turn | None:
        asked, has_told = time.monotonic(), False
        awake = time.thread_time()

        def pause() -> bool:
            nonlocal has_told, awake
            quiet_until = max(asked, self._idle_since) + _QUIET_SECONDS
            if not (has_told or self._running) and time.monotonic() > quiet_until:
                has_told = True
                self._on_wait(True)
            # Checking the pools takes longer on a large machine, so check less often there.
            self._changed.wait(min(1, max(_LOOK_SECONDS, 200 * (time.thread_time() - awake))))
            awake = time.thread_time()
            return not (self._kept or self._is_closed)

        turn = None
        while not (turn or self._is_closed):
            turn, self._kept = self._kept, None
            if turn and turn.threads != threads:
                self._pools.release(turn.slots)
                turn = None
            if not turn and (slots := self._pools.take(threads, pause)):
                turn = _Turn(slots, threads)
        if has_told:
            self._on_wait(False)
        return turn

    def _take_idle(self, most: int) -> list[set[int]]:
        """Take idle slots for up to `most` extra threads.

        A slot that is free only briefly, between two compiles, does not count as idle: two
        compilers use two cores better than one compiler with two threads.
        """
        if most < 1 or not (trial := self._take_spare()):
            return []
        with self._changed:
            self._release(trial)
        time.sleep(_SIBLINGS_SECONDS)
        spare: list[set[int]] = []
        while len(spare) < most and (slots := self._take_spare()):
            spare.append(slots)
        return spare

    def _take_spare(self) -> set[int]:
        with self._changed:
            return set() if self._asking or self._is_closed else self._pools.take_spare()

    def _finish(self, turn: _Turn, spare: set[int]) -> None:
        with self._changed:
            self._running -= 1
            self._idle_since = ended = time.monotonic()
            self._release(spare)
            keeps = not (self._running or turn.is_over)
            if keeps:
                self._kept = turn
            else:
                self._release(turn.slots)
            self._changed.notify_all()
        if keeps:
            time.sleep(_TURN_IDLE_SECONDS)
            with self._changed:
                if self._kept is turn and self._idle_since == ended:
                    self._kept = None
                    self._release(turn.slots)

    def _release(self, slots: set[int]) -> None:
        if not self._is_closed:
            self._pools.release(slots)
