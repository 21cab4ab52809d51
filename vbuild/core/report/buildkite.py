"""Progress in a Buildkite job: a folded group for each stage, and an annotation at the end."""

import html
import os
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from vbuild.core.report.display import Display
from vbuild.core.report.results import summary
from vbuild.core.report.rows import Row

_LONGEST_ANNOTATION = 200_000


class BuildkiteDisplay(Display):
    def __init__(self, rows: Sequence[Row]) -> None:
        super().__init__(rows)
        self._groups: dict[str, str] = {}

    def stage(self, row: Row, stage: str, instruction: str) -> None:
        self.output(row, f"=> {instruction}")

    def output(self, row: Row, line: str) -> None:
        with self._lock:
            self._enter_group(row)
            super().output(row, line)

    def _enter_group(self, row: Row) -> None:
        # Targets that build side by side share a group until one of them moves on.
        if self._groups.get(row.name) != row.stage:
            self._groups[row.name] = row.stage
            self.write(f"--- {row.name}: {row.stage}")

    def finished(self, row: Row) -> None:
        with self._lock:
            if row.result.error:
                self.write(f"^^^ +++\n+++ {row.name} failed")
            super().finished(row)

    def conclude(self) -> None:
        self.write(f"+++ Summary\n{summary(self.results)}")
        if not (agent := shutil.which("buildkite-agent")):
            return
        errors = [f"{result.name}: {result.error}" for result in self.results if result.error]
        body = "\n\n".join([summary(self.results), *errors])[:_LONGEST_ANNOTATION]
        style = "success" if all(result.status == "ok" for result in self.results) else "error"
        # A retried step replaces its own annotation.
        step = os.environ.get("BUILDKITE_STEP_ID") or self.rows[0].name
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(
                [agent, "annotate", f"--style={style}", f"--context=vbuild-{step}"[:110]],
                input=f"<pre>{html.escape(body)}</pre>".encode(errors="replace"),
                capture_output=True,
                timeout=30,
            )
