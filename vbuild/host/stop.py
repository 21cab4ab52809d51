"""Stopping on a signal. Every wait polls one flag, so each thread cleans up after itself."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Stopped(Exception):
    """The run was told to stop."""


class Stop:
    def __init__(self) -> None:
        self.signal: int | None = None
        self.requested = False

    def check(self) -> None:
        if self.requested:
            raise Stopped

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        def handle(number: int, _: FrameType | None) -> None:
            self.signal, self.requested = self.signal or number, True

        numbers = [signal.SIGINT, signal.SIGTERM]
        # Under nohup it is ignored, and must stay so.
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            numbers.append(signal.SIGHUP)
        if threading.current_thread() is not threading.main_thread():
            numbers = []
        before = {number: signal.signal(number, handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
