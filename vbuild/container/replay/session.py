"""One build's observers and replays.

Each command that starts asks the session what to do, through observe/stub.c. A thread then either
replays it, or starts an observer for it and follows that observer's events until it has a record.
"""

import os
import re
import resource
import signal
import socket
import stat
import struct
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from vbuild.container.observe import observer
from vbuild.container.replay import events
from vbuild.container.replay.commands import Command, Running
from vbuild.container.replay.files import Files
from vbuild.container.replay.following import Follower, Listener
from vbuild.container.replay.footprint import Footprint
from vbuild.container.replay.invocation import read_invocation
from vbuild.container.replay.printing import Capture, write_all
from vbuild.container.replay.record import Record
from vbuild.container.replay.recording import make_record
from vbuild.container.replay.restore import Content, restore
from vbuild.container.replay.store import Store

_MOST_COMMANDS, _DESCRIPTORS_OF_A_COMMAND = 1000, 16
_RAN_OUT = re.compile(
    r"No space left on device|Disk quota exceeded|Cannot allocate memory|^MemoryError|"
    r"out of memory allocating|virtual memory exhausted|std::bad_alloc'",
    re.MULTILINE,
)
# Hold this to start a process. Until that has begun its program, it has a copy of each open
# descriptor, and a restored program that is open for writing cannot run.
SPAWNING = threading.Lock()


@dataclass
class Tally:
    ran: list[Command] = field(default_factory=list)
    replayed: int = 0
    blind_spots: list[str] = field(default_factory=list)


class Session:
    def __init__(
        self,
        folder: Path,
        programs: Path,
        files: Files,
        store: Store | None = None,
        image: str = "",
        listener: Listener | None = None,
    ) -> None:
        """`folder` must be ignored. `programs` has the observer. Replays need a store."""
        self.tally = Tally()
        self.outermost: dict[str, Command] = {}
        """By the name that `wrap` was given."""
        self._files, self.store, self._image = files, store, image
        self._listener, self._running = listener or Listener(), Running(files)
        self._folder, self._programs = folder, programs
        self._socket = socket.socket(socket.AF_UNIX)
        self._starting: dict[int, tuple[Command | str, str]] = {}
        self._is_last, self._is_recorded = False, True
        """These apply to the present outermost command."""
        # A bare `make -j` can start thousands. Any more than this stay part of their parent.
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most = min(_MOST_COMMANDS, descriptors // _DESCRIPTORS_OF_A_COMMAND)

    def __enter__(self) -> "Session":
        self._folder.mkdir(parents=True)
        (self._folder / "stub").symlink_to(self._programs / observer.STUB)
        (self._folder / "changes").write_bytes(bytes(8))
        self._socket.bind(str(self._folder / "session"))
        self._socket.listen(4096)
        # An observed process waits for each answer, so no thread may keep the others waiting long.
        sys.setswitchinterval(0.0005)
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def wrap(
        self,
        name: str,
        command: Sequence[str],
        env: Mapping[str, str],
        *,
        is_last: bool = False,
        is_recorded: bool = True,
    ) -> tuple[list[str], dict[str, str]]:
        """Return the command and the environment that run or replay an outermost command.

        `is_last` says that no build tool can run after it.
        """
        self._is_last, self._is_recorded = is_last, is_recorded
        env = observer.with_shortcut(env, self._programs, self._folder / "changes")
        return self._observer("start", name, *command), dict(sorted(env.items()))

    def _observer(self, *arguments: object) -> list[str]:
        listener, ignored = self._listener, ":".join(self._files.places.ignored)
        common = self._programs / observer.PROGRAM, self._folder, listener.launcher, listener.offers
        return [*map(str, common), ignored, *map(str, arguments)]

    def _accept(self) -> None:
        connection = None
        while self._socket.fileno() >= 0:
            try:
                connection = connection or self._socket.accept()[0]
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()
                connection = None
            # There are no descriptors or threads left. Wait for a command to end.
            except (OSError, RuntimeError):
                time.sleep(0.05)

    def _serve(self, connection: socket.socket) -> None:
        with connection, ExitStack() as cleanup:
            try:
                kind, streams, _, _ = socket.recv_fds(connection, 1, 3)
                for stream in streams:
                    cleanup.callback(os.close, stream)
                if kind >= b"\x80":
                    self._serve_stub(connection, kind[0] - 0x80, streams, cleanup)
                else:
                    self._serve_start(connection)
            except Exception:
                # Events may have been lost, so no record can be trusted or made from here on.
                self.store = None
                self.tally.blind_spots.append("the observer lost track of it")
                traceback.print_exc()

    def _serve_start(self, channel: socket.socket) -> None:
        name = ""
        for kind, _, first, second in events.read_events(channel):
            if kind == events.NAME:
                name = first
            elif kind == events.WILL_START:
                self._starting[int(second)] = name, first
            if kind.isupper():
                channel.send(b"\1")

    def _serve_stub(
        self, stub: socket.socket, number: int, streams: list[int], cleanup: ExitStack
    ) -> None:
        """`number` is that of the socket in the stub's process."""
        pid = struct.unpack_from("i", stub.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        parent, program = self._starting.pop(pid)
        outer = parent if isinstance(parent, Command) else None
        try:
            command = Command(read_invocation(pid, program, streams, number, self._image), outer)
        except OSError:
            if outer:
                outer.block_all("lost a process to a signal")
            return
        if isinstance(parent, str):
            self.outermost[parent] = command
        is_recorded, is_last = self.store and self._is_recorded, self._is_last and not outer
        key = command.invocation.key if is_recorded else None
        self._running.add(command)
        try:
            if key and (found := self._find_record(command, key)):
                status = self._replay(command, *found, streams)
                self._running.remove(command)
                cleanup.close()
                stub.send(bytes([ord("x"), status]))
                return
            self.tally.ran += [command] if is_recorded else []
            capture = Capture(streams, command.invocation.piped) if key else None
            with ExitStack() as observing:
                channel = self._start(command, pid, stub, streams, capture, observing)
                cleanup.close()
                self._follow(command, channel, lambda: self._end(command, capture, is_last))
        except ConnectionError:
            command.block_all("lost a process to a signal")
        finally:
            self._running.remove(command)

    def _find_record(self, command: Command, key: str) -> tuple[Record, dict[str, Content]] | None:
        if not (store := self.store):
            return None
        for name, record in store.records_of(key):
            if not self._running.reserve(command, record):
                continue
            difference = record.first_difference(
                self._files, lambda question: self._listener.answer(command, question)
            )
            if difference is None and (contents := store.contents(record)) is not None:
                store.mark_used(name, record)
                self._count(command, record.commands, [name, *record.inner])
                return record, contents
            self._running.release(command)
            command.differences.append(difference or "the stored output")
        return None

    def _count(self, command: Command, commands: int, records: list[str]) -> None:
        for outer in command.chain[1:]:
            outer.commands += commands
            outer.inner += records

    def _replay(
        self, command: Command, record: Record, contents: dict[str, Content], streams: list[int]
    ) -> int:
        try:
            self._running.add_replay(command, record)
            restore(record, self._files, contents)
            if any(stat.S_ISLNK(output.mode) for output in record.outputs):
                # See shortcut.c. Any new value will do.
                with (self._folder / "changes").open("r+b") as changes:
                    changes.write(os.urandom(5))
        except OSError as error:
            command.block_all("could not be replayed")
            write_all(streams[2], f"vbuild: error: {error}\n".encode(errors="replace"))
            return 1
        with SPAWNING:
            self.tally.replayed += record.commands
        self._running.release(command)
        try:
            for number, text in record.printed:
                write_all(streams[number], os.fsencode(text))
        except ConnectionError:
            return 128 + signal.SIGPIPE
        return 0

    def _start(
        self,
        command: Command,
        pid: int,
        stub: socket.socket,
        streams: list[int],
        capture: Capture | None,
        observing: ExitStack,
    ) -> socket.socket:
        """Let the stub run the real program under a new observer, and return its channel."""
        replacements = capture.replacements if capture else {}
        given = [replacements.get(number, streams[number]) for number in (1, 2) if replacements]
        try:
            socket.send_fds(stub, [b"g" + os.fsencode(command.invocation.program) + b"\0"], given)
        finally:
            for pipe in set(replacements.values()):
                os.close(pipe)
        channel, theirs = socket.socketpair()
        descriptors = theirs.fileno(), stub.fileno()
        arguments = self._observer("attach", pid, *descriptors, int(not command.outer))
        with theirs, SPAWNING:
            null = subprocess.DEVNULL
            observing.enter_context(
                subprocess.Popen(arguments, stdin=null, stdout=null, pass_fds=descriptors, env={})
            )
        stub.close()
        return observing.enter_context(channel)

    def _follow(self, command: Command, channel: socket.socket, end: Callable[[], None]) -> None:
        running, has_ended = self._running, False
        follower = Follower(self._files, running, self._listener, self.tally.blind_spots)
        for kind, role, path, detail in events.read_events(channel):
            if kind in events.LOOKS:
                follower.on_look(command, kind, role, path, detail)
                continue
            answer = True
            if kind == events.WILL_CHANGE:
                follower.on_change(command, role, path)
            elif kind == events.WILL_START:
                if answer := len(running) < self._most:
                    self._starting[int(detail)] = command, path
            elif kind == events.ENDED:
                has_ended = True
                if path:
                    command.seen.block("failed")
                if detail or command.running_inside:
                    command.block_all("left a process running")
                end()
                if not detail:
                    running.remove(command)
            else:
                follower.on_other(command, kind, path, detail)
            if kind.isupper():
                channel.send(bytes([answer]))
        if not has_ended:
            command.block_all("lost a process to a signal")

    def _end(self, command: Command, capture: Capture | None, is_last: bool) -> None:
        """Record a command that has just ended. Its parent does not know that yet."""
        seen, store, key, name = command.seen, self.store, command.invocation.key, None
        printed = capture.finish() if capture else []
        self._listener.ended(command)
        # A build that goes on without this command's work must not do so again when there is room.
        if any(_RAN_OUT.search(text) for _, text in printed):
            command.block_all("ran out of memory or disk space")
        if not (capture and capture.is_whole):
            seen.block("has a stream that cannot be recorded")
        try:
            record = make_record(command, self._files, printed, is_last=is_last)
            if store and key and record and not (name := store.add(key, record)):
                seen.block("printed or wrote a secret")
        except OSError as error:
            seen.block(f"could not be recorded: {error.strerror}")
        self._count(command, 1, [name] if name else [])
        if command.outer:
            # A large build has thousands of these.
            command.seen = Footprint(obstacle=seen.obstacle)
