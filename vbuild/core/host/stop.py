"""Stops a run on a signal or at a deadline. Every wait polls it, so each thread can clean up."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from vbuild.core.errors import TimeLimitError


class Stopped(Exception):
    """The run was told to stop."""


class Stop:
    def __init__(self) -> None:
        self.signal: int | None = None
        self.requested = False
        self.deadline: float | None = None
        """In seconds since 1970."""
        self._saving: set[int] = set()

    def check(self) -> None:
        is_saving = threading.get_ident() in self._saving
        if self.signal or (self.requested and not is_saving):
            raise Stopped
        if self.deadline and time.time() > self.deadline and not is_saving:
            raise TimeLimitError("stopped by --time-limit")

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Let this thread export its work past the time limit. Only a signal still stops it."""
        if self.deadline:
            self._saving.add(threading.get_ident())
        try:
            yield
        finally:
            self._saving.discard(threading.get_ident())

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        def handle(number: int, _: FrameType | None) -> None:
            self.signal, self.requested = self.signal or number, True

        numbers = [signal.SIGINT, signal.SIGTERM]
        # Under nohup, SIGHUP is ignored and must stay so.
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            numbers.append(signal.SIGHUP)
        before = {number: signal.signal(number, handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
