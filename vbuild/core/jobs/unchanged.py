"""End a run without asking Docker, if nothing has changed and its wheels are still there."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vbuild import __version__
from vbuild.common.protocol.events import StepWarning
from vbuild.common.protocol.files import file_digest
from vbuild.common.protocol.settings import WARNINGS_FILE
from vbuild.core.host import state
from vbuild.core.jobs.rendered.requests import Requests
from vbuild.core.jobs.run import Run
from vbuild.core.plan import Target
from vbuild.core.report.choice import choose_display
from vbuild.core.report.results import TargetResult
from vbuild.core.report.rows import Row
from vbuild.core.report.saved import load_all
from vbuild.core.report.words import printable
from vbuild.core.text import write_atomically


def makes_only_wheels(run: Run) -> bool:
    options = run.options
    does_more = options.cache_to or options.sdist or options.shard or options.verify
    has_other_inputs = options.no_cache or options.pull or options.from_wheels
    is_own = any(target.settings.dockerfile or run.images_of(target) for target in run.targets)
    return not (does_more or has_other_inputs or is_own)


class LastRun:
    """The last run that built these targets into this output folder."""

    def __init__(self, run: Run, requests: Requests) -> None:
        self._run, self._names = run, [target.name for target in run.targets]
        self._requests = requests
        self._file = state.folder("history") / state.key("wheels", run.out_dir, self._names)
        # These options change only how a build is scheduled or shown.
        options = replace(run.options, jobs=None, max_builds=0, lock_timeout=None, progress="")
        options = replace(options, keep_going=False, time_limit=None)
        self._inputs = state.key(__version__, options, requests.digest())

    def results(self) -> list[TargetResult] | None:
        """Report the last run's results as this one's, if they still hold."""
        started, rows, warnings = time.monotonic(), [], []
        with suppress(OSError, ValueError, TypeError, KeyError):
            last = json.loads(self._file.read_bytes())
            if last["inputs"] != self._inputs:
                return None
            for name, own in zip(self._names, last["targets"], strict=True):
                # After a failure, only a new build gives `vbuild report` the right figures again.
                if any(built.status != "ok" for built in load_all(self._run.manifest.root, name)):
                    return None
                wheel = Path(own["wheel"])
                if file_digest(wheel).hex() != own["sha256"]:
                    return None
                result = TargetResult(name, "ok", started, time.monotonic(), [wheel], own["sha256"])
                result.size, result.log = wheel.stat().st_size, Path(own["log"])
                rows.append(Row(result))
                warnings.append(own["warnings"])
        if len(rows) != len(self._names):
            return None
        display = choose_display(rows, self._run.options.progress)
        with display:
            for row, lines in zip(rows, warnings, strict=True):
                display.note(row, "nothing has changed, and the wheel is in the output folder")
                for line in lines:
                    display.warning(row, line)
                display.finished(row)
        display.conclude()
        return [row.result for row in rows]

    def save(self, results: Sequence[TargetResult]) -> None:
        if [result.name for result in results if result.status == "ok"] != self._names:
            return
        targets = [
            {
                "wheel": str(result.wheels[0]),
                "sha256": result.sha256,
                "log": str(result.log),
                "warnings": self._warnings_of(target),
            }
            for result, target in zip(results, self._run.targets, strict=True)
        ]
        write_atomically(
            self._file, json.dumps({"inputs": self._inputs, "targets": targets}).encode()
        )

    def _warnings_of(self, target: Target) -> list[str]:
        texts = json.loads((self._requests.checked_folder(target) / WARNINGS_FILE).read_bytes())
        described = (StepWarning(self._run.access.redact(text)).describe() for text in texts)
        return [printable(line) for text in described for line in text.split("\n")]
