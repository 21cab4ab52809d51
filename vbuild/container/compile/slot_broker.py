"""Give one build's compilers their slots, one request at a time.

The compilers wait on a socket, and so use no CPU, while the broker waits in the builder's queue for
them. A build with short, sequential compiles, as in a configure step, would lose its slot after
each one and then wait behind another build's slow compile. To prevent that, the broker keeps a
build's last slot for a short time, called a turn.

A wait must not change what a build makes, but a configure step gives up on a probe after some time.
And a link would hold up a finished build for as long as another's slowest compile. So each build
may run one such call without a slot, once it has waited as long as _PATIENCE_SECONDS says.
"""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from vbuild.common.protocol.events import Event, SlotsHeld, SlotWait
from vbuild.container.compile.slot_pools import Pools
from vbuild.container.compile.slots import LINK, PROBE, SCRIPTED

# A turn ends at the first of three limits: its total compile time, the time since its last compile,
# and its age.
_TURN_BUSY_SECONDS, _TURN_IDLE_SECONDS, _TURN_SECONDS = 3, 3, 30
# A script's own call of a compiler may be a probe with a time limit too.
_PATIENCE_SECONDS = {PROBE: 0.5, LINK: 5, SCRIPTED: 8}
_LOOK_SECONDS = 0.02
_REPORT_SECONDS = 1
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
    def __init__(self, pools: Pools, address: str, send: Callable[[Event], None]) -> None:
        self._pools, self._address, self._send = pools, address, send
        self._listener = socket.socket(socket.AF_UNIX)
        self._connections = threading.Semaphore(_MOST_CONNECTIONS)
        self._one_request = threading.Lock()
        self._changed = threading.Condition()
        """Guards the pools and all the attributes below."""
        self._running = self._asking = 0
        self._kept: _Turn | None = None
        self._idle_since = time.monotonic()
        self._is_closed = False
        self._slots_in_use = 0
        self._without_slot: set[str] = set()
        """The kinds of the calls that run without a slot now."""
        self._impatient: set[str] = set()
        """The kinds of call that have gone ahead since the build last got a slot."""

    def __enter__(self) -> None:
        self._listener.bind(self._address)
        self._listener.listen(4096)
        for task in (self._accept, self._report_slots):
            threading.Thread(target=task, daemon=True).start()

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

    def _report_slots(self) -> None:
        """Tell the host how many slots are in use, ever more rarely: a step's log has a limit."""
        reported = reports = 0
        while True:
            time.sleep(_REPORT_SECONDS + reports / 20)
            with self._changed:
                if self._is_closed:
                    return
                if self._slots_in_use != reported:
                    reported, reports = self._slots_in_use, reports + 1
                    self._send(SlotsHeld(reported))

    def _serve(self, connection: socket.socket) -> None:
        with ExitStack() as stack, connection, suppress(OSError, ValueError):
            stack.callback(self._connections.release)
            *numbers, kind = connection.recv(64).decode().split()
            threads, useful = map(int, numbers)
            granted = 0
            if turn := self._acquire(threads, kind):
                spare = self._take_idle(useful - threads)
                granted = threads + len(spare)
                stack.callback(self._finish, turn, spare, time.monotonic())
            elif self._is_closed:
                return
            else:
                stack.callback(self._without_slot.discard, kind)
            connection.sendall(str(granted).encode())
            # This returns when the compiler's process ends.
            connection.recv(1)

    def _acquire(self, threads: int, kind: str) -> _Turn | None:
        """Wait for the slots of `threads` threads.

        Return None if the call may go ahead without them, or if the broker has closed.
        """
        asked, turn, goes_ahead = time.monotonic(), None, False

        def keeps_waiting() -> bool:
            nonlocal goes_ahead
            with self._changed:
                goes_ahead = goes_ahead or self._goes_ahead(kind, asked)
                return not (goes_ahead or self._is_closed)

        with self._changed:
            self._asking += 1
        timeout = _SIBLINGS_SECONDS if kind in _PATIENCE_SECONDS else -1
        while not (is_next := self._one_request.acquire(timeout=timeout)) and keeps_waiting():
            pass
        with self._changed:
            if is_next:
                try:
                    turn = self._wait(threads, keeps_waiting)
                finally:
                    self._one_request.release()
            self._asking -= 1
            if turn:
                self._running += 1
                self._impatient.clear()
                self._slots_in_use += threads
        return turn

    def _goes_ahead(self, kind: str, asked: float) -> bool:
        """Decide whether a waiting call runs without a slot from now on."""
        if kind not in _PATIENCE_SECONDS or kind in self._without_slot:
            return False
        # A build whose own compilers run is not held up, and parallel calls are not probes.
        if kind != PROBE and (self._running or (kind == SCRIPTED and self._asking > 1)):
            return False
        # A configure step has hundreds of probes, so only the first one waits.
        since = asked if kind == PROBE else max(asked, self._idle_since)
        if kind not in self._impatient and time.monotonic() - since < _PATIENCE_SECONDS[kind]:
            return False
        self._without_slot.add(kind)
        self._impatient.add(kind)
        return True

    def _wait(self, threads: int, keeps_waiting: Callable[[], bool]) -> _Turn | None:
        asked, has_told = time.monotonic(), False
        awake, is_waiting = time.thread_time(), True

        def pause() -> bool:
            nonlocal has_told, awake, is_waiting
            quiet_until = max(asked, self._idle_since) + _QUIET_SECONDS
            if not (has_told or self._running) and time.monotonic() > quiet_until:
                has_told = True
                self._send(SlotWait(True))
            # Checking the pools takes longer on a large machine, so check less often there.
            self._changed.wait(min(1, max(_LOOK_SECONDS, 200 * (time.thread_time() - awake))))
            awake = time.thread_time()
            is_waiting = bool(self._kept) or keeps_waiting()
            return is_waiting and not self._kept

        turn = None
        while is_waiting and not (turn or self._is_closed):
            turn, self._kept = self._kept, None
            if turn and turn.threads != threads:
                self._pools.release(turn.slots)
                turn = None
            if not turn and (slots := self._pools.take(threads, pause)):
                turn = _Turn(slots, threads)
        if has_told:
            self._send(SlotWait(False))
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
        with self._changed:
            self._slots_in_use += len(spare)
        return spare

    def _take_spare(self) -> set[int]:
        with self._changed:
            return set() if self._asking or self._is_closed else self._pools.take_spare()

    def _finish(self, turn: _Turn, spare: list[set[int]], began: float) -> None:
        with self._changed:
            self._running -= 1
            self._slots_in_use -= turn.threads + len(spare)
            self._idle_since = ended = time.monotonic()
            turn.busy += ended - began
            self._release(set().union(*spare))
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
