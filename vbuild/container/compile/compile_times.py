"""How long each source takes to compile. Shards divide their work by this.

The times are kept in the compiler cache, so they travel with it. A compile adds a line to a log.
Only a real build merges the logs into the table, which therefore stays the same for all shards.
"""

import json
from contextlib import suppress
from pathlib import Path

from vbuild.container.compile.compilers import CACHE
from vbuild.protocol import exports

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
    """Return the imported table, and remove it: an old one would differ between machines."""
    times = _read()
    _TABLE.unlink(missing_ok=True)
    for log in _FOLDER.glob(f"{exports.TIMES_LOG}*"):
        # A shard's log comes back with its last export. Keep what the table has yet to get.
        lines = log.read_text("utf-8", "surrogateescape").splitlines(keepends=True)
        new = (line for line in lines if line.rstrip("\n").partition(" ")[2] not in times)
        log.write_text("".join(new), "utf-8", "surrogateescape")
    return times
