"""The index of an exported cache mount. The mount's files are in tar archives beside it.

Format 2 lists the archives, each as the SHA-256 of its parts, in order:

    {"format": 2, "archives": [["3f0c..."], ["9a41...", "d2b7..."]]}

Format 1 has a single archive, `cache.tar`:

    {"format": 1, "sha256": "3f0c..."}
"""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

FORMAT = 2
INDEX = "cache.json"
# This key of the index is true for the export of a build that was stopped by its time limit.
UNFINISHED = "unfinished"
# NOTES is vbuild's own folder in a compiler cache. The other two are prefixes of its file names:
# for logs of compile times, and for the digest of each shard export that has been imported.
NOTES, TIMES_LOG, ABSORBED = ".vbuild", "measured-", "absorbed-"


class Part(NamedTuple):
    name: str
    sha256: str


def part_name(sha256: str) -> str:
    if not re.fullmatch("[0-9a-f]{64}", sha256):
        raise ValueError("its index has a part that is not named by a SHA-256")
    return f"{sha256}.part"


def _read(folder: Path) -> Any:
    with (folder / INDEX).open("rb") as file:
        return json.loads(file.read(2**20))


def is_unfinished(folder: Path) -> bool:
    return UNFINISHED in _read(folder)


def read_index(folder: Path) -> tuple[int, list[list[Part]]]:
    """Return the format and the parts of each archive. For a newer format, the list is empty."""
    index = _read(folder)
    if index["format"] == 1:
        return 1, [[Part("cache.tar", index["sha256"])]]
    archives = [] if index["format"] > FORMAT else index["archives"]
    return index["format"], [[Part(part_name(sha), sha) for sha in parts] for parts in archives]
