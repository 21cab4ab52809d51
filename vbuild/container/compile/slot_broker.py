"""Give one build's compilers their slots, one request at a time.

The compilers wait on a socket, and so use no CPU, while the broker waits in the builder's queue for
them. A build with short, sequential compiles, as in a configure step, would lose its slot after
each one and then wait behind another build's slow compile. To prevent that, the broker keeps a
build's last slot for a short time, called a turn.

Of the calls that wait, the one that took longest last time goes first. A build tool with a long
file is given more jobs than there are slots, so that the file's call arrives early.

A wait must not change what a build makes, but a configure step gives up on a probe after some time.
And a link would hold up a finished build for as long as another's slowest compile. So each build
may run one such call without a slot, once it has waited as long as _PATIENCE_SECONDS says.
"""

import os
import socket
import struct
import threading
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from vbuild.common.protocol.events import Event, MemoryUse, SlotsHeld, SlotWait
from vbuild.container.compile.measurements import key_of
from vbuild.container.compile.memory_watch import make_room
from vbuild.container.compile.process_memory import trees_below
from vbuild.container.compile.slot_calls import Call, Ledger, next_call
from vbuild.container.compile.slot_pools import Pools
from vbuild.container.compile.slots import AGAIN, COMPILE, LINK, PROBE, SCRIPTED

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
# Slots are kept for the long files while calls arrive within the first time, for up to the second.
_ARRIVAL_SECONDS, _KEEP_FOR_LONG_SECONDS = 0.5, 15
_WATCH_SECONDS = 0.25
# Within this time after a compile, its object is stored and its error is printed.
_SETTLE_SECONDS = 1


@dataclass
class _Turn:
    slots: set[int]
    threads: int
    memory: int
    began: float = field(default_factory=time.monotonic)
    busy: float = 0

    @property
    def is_over(self) -> bool:
        return self.busy > _TURN_BUSY_SECONDS or time.monotonic() - self.began > _TURN_SECONDS


class Broker:
    def __init__(
        self,
        pools: Pools,
        ledger: Ledger,
        address: str,
        send: Callable[[Event], None],
        long_files: Collection[str] = (),
    ) -> None:
        """`long_files` are the keys of the compiles that should start first."""
        self._pools, self.ledger, self._address, self._send = pools, ledger, address, send
        self.on_failure: Callable[[], None] | None = None
        """If set, a failed compile with many behind it stops the queue. When the running ones have
        ended, this is called, and must end the build."""
        self._is_halted = False
        self._listener = socket.socket(socket.AF_UNIX)
        self._connections = threading.Semaphore(_MOST_CONNECTIONS)
        self._changed = threading.Condition()
        """Guards the pools, the ledger and all the attributes below."""
        self._waiting: list[Call] = []
        self._running: list[Call] = []
        self._next: Call | None = None
        self._long_files, self._unseen_long = long_files, set(long_files)
        self._last_arrival, self._first_kept = 0.0, 0.0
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
        for task in (self._accept, self._report_slots, self._watch_memory):
            threading.Thread(target=task, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._is_closed = True
            self._pools.close()
            for call in self._waiting:
                call.is_next.set()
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

    def _watch_memory(self) -> None:
        """Tell the host of the highest use too, ever more rarely."""
        cost = told_at = reports = highest = told = 0.0
        while not self._is_closed:
            # Looking takes longer with more processes, which also have more CPU time between them.
            time.sleep(max(_WATCH_SECONDS, 300 * cost / max(1, len(self._running))))
            began, pids = time.thread_time(), [call.pid for call in list(self._running)]
            trees = trees_below(pids) if pids else {}
            with self._changed:
                if not self._is_closed:
                    make_room(self._running, trees, self._pools)
            cost = time.thread_time() - began
            highest = max(highest, sum(tree.private for tree in trees.values()))
            if (highest or told) and time.monotonic() - told_at > reports / 100:
                self._send(MemoryUse(int(highest)))
                told_at, reports, told, highest = time.monotonic(), reports + 1, highest, 0

    def _serve(self, connection: socket.socket) -> None:
        with ExitStack() as stack, connection, suppress(OSError, ValueError):
            stack.callback(self._connections.release)
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            (pid,) = struct.unpack_from("i", credentials)
            kind, *numbers, name = os.fsdecode(connection.recv(8192)).split(" ", 6)
            threads, useful, may_repeat, kills, memory = map(int, numbers)
            call = Call(pid, threads, useful, kind, bool(may_repeat), kills, memory, name)
            if turn := self._acquire(call):
                stack.callback(self._finish, call, turn)
                self._take_idle(call)
            elif self._is_closed:
                return
            else:
                stack.callback(self._without_slot.discard, kind)
            call.began = time.monotonic()
            connection.sendall(str(call.granted).encode())
            # This returns when the compiler has ended, or the process that waits for it.
            code, cpu, peak, looks_killed = connection.recv(64).split()
            with self._changed:
                answer = self.ledger.end(
                    call, int(code), float(cpu), int(peak), looks_killed == b"1"
                )
                has_failed = kind == COMPILE and int(code) and not answer.startswith(AGAIN)
                if self.on_failure and has_failed and len(self._waiting) > self._pools.sizes.own:
                    self._is_halted = True
                    self._choose_next()
            connection.sendall(os.fsencode(answer))

    def _acquire(self, call: Call) -> _Turn | None:
        """Wait for a call's slots.

        Return None if it may go ahead without them, or if the broker has closed.
        """
        turn, goes_ahead = None, False

        def keeps_waiting() -> bool:
            nonlocal goes_ahead
            goes_ahead = goes_ahead or (
                not call.needs_slot and self._goes_ahead(call.kind, call.asked)
            )
            return not (goes_ahead or self._is_closed)

        with self._changed:
            self.ledger.estimate(call)
            self._unseen_long.discard(key_of(call.name))
            self._last_arrival = call.asked
            self._waiting.append(call)
            self._choose_next()
        while True:
            call.is_next.wait(_SIBLINGS_SECONDS if call.kind in _PATIENCE_SECONDS else None)
            with self._changed:
                while self._next is call and self._keeps_slot_for_long_file(call):
                    self._changed.wait(_LOOK_SECONDS)
                if self._next is call:
                    turn = self._wait(call, lambda: self._next is call and keeps_waiting())
                if turn:
                    call.held, call.granted = set(turn.slots), call.threads
                    self._running.append(call)
                    self._impatient.clear()
                    self._slots_in_use += call.threads
                if turn or not keeps_waiting():
                    self._waiting.remove(call)
                    self._choose_next()
                    return turn

    def _choose_next(self) -> None:
        waiting = () if self._is_halted else self._waiting
        before, self._next = self._next, next_call(waiting, self._running, self._pools.sizes)
        if before is not self._next:
            self._changed.notify_all()
            for call in filter(None, (before, self._next)):
                (call.is_next.set if call is self._next else call.is_next.clear)()

    def _keeps_slot_for_long_file(self, call: Call) -> bool:
        """A build tool needs some time to start all of its jobs, and the long ones may be last."""
        slots, now = self._pools.sizes.own, time.monotonic()
        is_among_last = len(self._running) + min(len(self._unseen_long), slots - 1) >= slots
        if call.kind != COMPILE or key_of(call.name) in self._long_files or not self._unseen_long:
            return False
        self._first_kept = self._first_kept or now
        is_early = now - self._first_kept < _KEEP_FOR_LONG_SECONDS
        return is_among_last and is_early and now - self._last_arrival < _ARRIVAL_SECONDS

    def _goes_ahead(self, kind: str, asked: float) -> bool:
        """Decide whether a waiting call runs without a slot from now on."""
        if kind not in _PATIENCE_SECONDS or kind in self._without_slot:
            return False
        # A build whose own compilers run is not held up, and parallel calls are not probes.
        if kind != PROBE and (self._running or (kind == SCRIPTED and len(self._waiting) > 1)):
            return False
        # A configure step has hundreds of probes, so only the first one waits.
        since = asked if kind == PROBE else max(asked, self._idle_since)
        if kind not in self._impatient and time.monotonic() - since < _PATIENCE_SECONDS[kind]:
            return False
        self._without_slot.add(kind)
        self._impatient.add(kind)
        return True

    def _wait(self, call: Call, keeps_waiting: Callable[[], bool]) -> _Turn | None:
        asked, has_told, threads = time.monotonic(), False, call.threads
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
            is_waiting = bool(self._kept and self._next is call) or keeps_waiting()
            return is_waiting and not self._kept

        turn = None
        while is_waiting and not (turn or self._is_closed):
            turn, self._kept = self._kept, None
            if turn and (turn.threads != threads or turn.memory < call.memory):
                self._pools.release(turn.slots)
                turn = None
            if not turn and (slots := self._pools.take(threads, call.memory, pause)):
                turn = _Turn(slots, threads, call.memory)
        if has_told:
            self._send(SlotWait(False))
        return turn

    def _take_idle(self, call: Call) -> None:
        """Add idle slots, for as many more threads as the call has a use for.

        A slot that is free only briefly, between two compiles, does not count as idle: two
        compilers use two cores better than one compiler with two threads.
        """
        with self._changed:
            if call.granted >= call.useful or not (trial := self._take_spare(call)):
                return
            self._release(trial)
        time.sleep(_SIBLINGS_SECONDS)
        with self._changed:
            while call.granted < call.useful and (slots := self._take_spare(call)):
                call.held |= slots
                call.granted += 1
                self._slots_in_use += 1

    def _take_spare(self, call: Call) -> set[int]:
        return set() if self._waiting or self._is_closed else self._pools.take_spare(call.memory)

    def _finish(self, call: Call, turn: _Turn) -> None:
        with self._changed:
            self._running.remove(call)
            self._slots_in_use -= call.granted
            self._idle_since = ended = time.monotonic()
            turn.busy += ended - call.began
            self._release(call.held - turn.slots)
            self._choose_next()
            keeps = not (self._running or turn.is_over)
            if keeps:
                self._kept = turn
            else:
                self._release(turn.slots)
            self._changed.notify_all()
            is_last = self._is_halted and not self._running
        if is_last and self.on_failure:
            time.sleep(_SETTLE_SECONDS)
            if not self._is_closed:
                self.on_failure()
        if keeps:
            time.sleep(_TURN_IDLE_SECONDS)
            with self._changed:
                if self._kept is turn and self._idle_since == ended:
                    self._kept = None
                    self._release(turn.slots)

    def _release(self, slots: set[int]) -> None:
        if not self._is_closed:
            self._pools.release(slots)
