"""How long each source takes to compile. Shards divide their work by these times.

The times are kept in the compiler cache, so they are exported with it. Each compile adds a line to
a log. Only a full build merges the logs into the table, so all shards see the same table.
"""

import json
from contextlib import suppress
from pathlib import Path

from vbuild.common.protocol import exports
from vbuild.container.compile.compilers import CACHE

_FOLDER = CACHE / exports.NOTES
_TABLE = _FOLDER / "times.json"
_MOST_SOURCES = 50_000


def log_of(name: str) -> Path:
    _FOLDER.mkdir(exist_ok=True)
    return _FOLDER / f"{exports.TIMES_LOG}{name}"


def _read() -> dict[str, float]:
    with suppress(OSError, ValueError, TypeError, AttributeError):
        return {source: float(time) for source, time in json.loads(_TABLE.read_bytes()).items()}
    return {}


def merge_logs() -> None:
    if not (logs := sorted(_FOLDER.glob(f"{exports.TIMES_LOG}*"))):
        return
    times = _read()
    for log in logs:
        for line in log.read_text("utf-8", "surrogateescape").splitlines():
            seconds, _, source = line.partition(" ")
            with suppress(ValueError):
                # The newest come last, and are kept.
                times.pop(source, None)
                times[source] = float(seconds)
    _TABLE.write_text(json.dumps(dict(list(times.items())[-_MOST_SOURCES:])))
    for log in logs:
        log.unlink()


def take_for_shard() -> dict[str, float]:
    """Return the imported table and delete it, since leftovers would differ between machines."""
    times = _read()
    _TABLE.unlink(missing_ok=True)
    for log in _FOLDER.glob(f"{exports.TIMES_LOG}*"):
        # The shard's earlier log was imported too. Keep only the lines that the table lacks.
        lines = log.read_text("utf-8", "surrogateescape").splitlines(keepends=True)
        new = (line for line in lines if line.rstrip("\n").partition(" ")[2] not in times)
        log.write_text("".join(new), "utf-8", "surrogateescape")
    return times
