"""Progress as plain lines on stderr, each with its target's name in front."""

import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

from vbuild.core.report.results import summary
from vbuild.core.report.rows import Row


class Display:
    def __init__(self, rows: Sequence[Row], *, quiet: bool = False) -> None:
        self.rows = rows
        self.results = [row.result for row in rows]
        self._quiet = quiet
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass

    def stage(self, row: Row, stage: str, instruction: str) -> None:
        self.output(row, f"=> {stage}: {instruction}")

    def output(self, row: Row, line: str) -> None:
        """Show a line of the build's own output."""
        if not self._quiet:
            self.write(f"[{row.name}] {line}")

    def waiting(self, row: Row) -> None:
        self.note(row, f"waiting for {row.waiting}")

    def note(self, row: Row, text: str) -> None:
        if not self._quiet:
            self.write(f"[{row.name}] {text}")

    def warning(self, row: Row, text: str) -> None:
        self.write(f"[{row.name}] {text}", "yellow")

    def finished(self, row: Row) -> None:
        if row.result.error:
            log = f"\n  Full log: {row.result.log}" if row.result.log else ""
            self.write(f"error: {row.name}: {row.result.error}{log}", "red")

    def conclude(self) -> None:
        self.write(f"\n{summary(self.results)}")

    def write(self, text: str, colour: str | None = None) -> None:
        # A closed stderr must not fail the build.
        with self._lock, suppress(OSError):
            print(text, file=sys.stderr, flush=True)
