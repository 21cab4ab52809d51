"""The CPU time and the memory that each compile and link took last time.

The broker admits and orders the calls by these, and shards divide their work by them. They are
kept in the compiler cache, and so are exported with it. Each call adds a line to a log there. Only
a full build merges the logs into the table, so all shards see the same table.

A build with --no-cache has another compiler cache, so the builder keeps a copy beside its slots.
"""

import json
import math
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from vbuild.common.protocol import exports
from vbuild.common.protocol.files import short_digest
from vbuild.container.paths import COMPILER_CACHE, SLOTS

# A link is named by this and its output, and a compile by its source.
LINK = "link "
# The name for the CPU time that a build has spent outside the calls.
UNMEASURED = ""
_FOLDER = COMPILER_CACHE / exports.NOTES
_TABLE = _FOLDER / "times.json"
_ON_BUILDER = SLOTS / "measured"
_MOST_NAMES, _KEEP_DAYS = 50_000, 90


class Figure(NamedTuple):
    seconds: float
    """CPU time, which does not depend on how busy the machine was."""
    peak: float = 0
    """The bytes for each thread. An older release has recorded none."""


def key_of(name: str) -> str:
    """Hide a name, as every project on the builder can read its copy. The kind of call stays."""
    return name and f"{short_digest(ascii(name))}:{kind_of(name)}"


def kind_of(name: str) -> str:
    return "link" if name.startswith(LINK) else Path(name).suffix


def add_to_log(log: str, name: str, figure: Figure) -> None:
    _FOLDER.mkdir(exist_ok=True)
    with (_FOLDER / f"{exports.TIMES_LOG}{log}").open("ab") as file:
        file.write(os.fsencode(f"{figure.seconds:.2f},{figure.peak:.0f} {name}\n"))


def _figure(numbers: Any) -> Figure:
    figure = Figure(*map(float, numbers if isinstance(numbers, list) else [numbers]))
    if not all(math.isfinite(number) and number >= 0 for number in figure):
        raise ValueError(figure)
    return figure


def _read(table: Path) -> dict[str, Figure]:
    with suppress(OSError, ValueError, TypeError, AttributeError):
        return {name: _figure(own) for name, own in json.loads(table.read_bytes()).items()}
    return {}


def _write(table: Path, old: dict[str, Figure], new: dict[str, Figure]) -> None:
    rows = [*((name, own) for name, own in old.items() if name not in new), *new.items()]
    table.parent.mkdir(exist_ok=True)
    draft = table.with_name(os.urandom(8).hex())
    draft.write_text(json.dumps(dict(rows[-_MOST_NAMES:])))
    draft.replace(table)


def _read_logs() -> dict[str, Figure]:
    """A source that was compiled in several ways gets the largest figures."""
    found: dict[str, Figure] = {}
    for log in _FOLDER.glob(f"{exports.TIMES_LOG}*"):
        for line in log.read_text("utf-8", "surrogateescape").splitlines():
            numbers, _, name = line.partition(" ")
            with suppress(ValueError, TypeError):
                new = _figure(numbers.split(","))
                found[name] = Figure(*map(max, new, found.get(name, new)))
    return found


def _builders_copy(project: str) -> Path:
    return _ON_BUILDER / short_digest(f"{project} {os.environ.get('VBUILD_FAMILY')}")


def _by_key(figures: dict[str, Figure]) -> dict[str, Figure]:
    return {key_of(name): figure for name, figure in figures.items()}


def known(project: str) -> dict[str, Figure]:
    """Return all figures by `key_of`, those of a build that was killed too."""
    return _by_key(_read(_TABLE)) | _read(_builders_copy(project)) | _by_key(_read_logs())


def merge_logs(project: str) -> None:
    if not (new := _read_logs()):
        return
    _write(_TABLE, _read(_TABLE), new)
    _write(copy := _builders_copy(project), _read(copy), _by_key(new))
    for log in _FOLDER.glob(f"{exports.TIMES_LOG}*"):
        log.unlink()
    for other in _ON_BUILDER.iterdir():
        with suppress(OSError):
            if other.stat().st_mtime < time.time() - _KEEP_DAYS * 86400:
                other.unlink()


def take_for_shard(project: str) -> dict[str, float]:
    """Return the imported times, and delete them, since leftovers would differ between machines."""
    figures = _read(_TABLE)
    _write(copy := _builders_copy(project), _by_key(figures), _read(copy))
    _TABLE.unlink(missing_ok=True)
    for log in _FOLDER.glob(f"{exports.TIMES_LOG}*"):
        # The shard's earlier log was imported too. Keep only the lines that the table lacks.
        lines = log.read_text("utf-8", "surrogateescape").splitlines(keepends=True)
        new = (line for line in lines if line.rstrip("\n").partition(" ")[2] not in figures)
        log.write_text("".join(new), "utf-8", "surrogateescape")
    return {n: own.seconds for n, own in figures.items() if n and not n.startswith(LINK)}
