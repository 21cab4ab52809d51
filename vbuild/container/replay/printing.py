"""Pass on what a command prints, and keep it for its record."""

import os
import select
import threading
from collections.abc import Sequence
from contextlib import suppress

_MOST_BYTES = 2**25


def write_all(stream: int, data: bytes) -> None:
    watch, rest = select.poll(), memoryview(data)
    watch.register(stream, select.POLLOUT)
    while rest:
        try:
            rest = rest[os.write(stream, rest) :]
        except BlockingIOError:
            watch.poll()


class Capture:
    def __init__(self, streams: Sequence[int], piped: Sequence[Sequence[int]]) -> None:
        """Put a new pipe before each of the command's own. See `Invocation.piped`."""
        self.replacements: dict[int, int] = {}
        """By stream, the descriptor that the command must write to. The caller closes those."""
        self.is_whole = True
        self._printed: list[tuple[int, bytes]] = []
        self._size, self._lock = 0, threading.Lock()
        self._pipes: dict[int, tuple[int, int]] = {}
        for numbers in piped:
            reading, writing = os.pipe()
            os.set_blocking(reading, False)
            self.replacements |= dict.fromkeys(numbers, writing)
            self._pipes[reading] = numbers[0], os.dup(streams[numbers[0]])
        threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self) -> None:
        """Go on until the pipes close. A server that the command leaves may hold them."""
        while pipes := list(self._pipes):
            watch = select.poll()
            for pipe in pipes:
                watch.register(pipe, select.POLLIN)
            watch.poll()
            with self._lock:
                for pipe in pipes:
                    if not self._pass_on(pipe):
                        os.close(self._pipes.pop(pipe)[1])
                        os.close(pipe)

    def _pass_on(self, pipe: int) -> bool:
        """Copy what a pipe holds now. Return whether more may come."""
        number, stream = self._pipes[pipe]
        with suppress(BlockingIOError):
            while data := os.read(pipe, 2**16):
                self._size += len(data)
                self.is_whole &= self._size < _MOST_BYTES
                self._printed += [(number, data)] if self.is_whole else []
                try:
                    write_all(stream, data)
                except OSError:
                    self.is_whole = False
                    break
                if len(data) < 2**16:
                    return True
            return False
        return True

    def finish(self) -> list[tuple[int, str]]:
        """Pass on the rest, once the command has ended, and return all of it."""
        with self._lock:
            for pipe in self._pipes:
                self._pass_on(pipe)
            return [(number, os.fsdecode(data)) for number, data in self._printed]
