"""Give the sources modification times in the checkout's own order.

make, Cython and setuptools compare the times of two sources to decide whether to remake one from
the other. The host sends each source's rank: see project/checkout.py.
"""

import os
import time
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path

from vbuild.container.sources import Changes, Source, stamp

# 2020-01-01 is the time of rank 0. Ranks are a second apart, as some tools compare whole seconds.
_FIXED_TIME, _SECOND = 1577836800, 10**9


def set_times(tree: Path, files: dict[str, Source]) -> None:
    """Set the times for a build that starts clean. They depend on the ranks alone."""
    for name, source in files.items():
        if source.time != (wanted := (_FIXED_TIME + source.rank) * _SECOND):
            _set_time(tree, files, name, wanted)


def keep_order(
    tree: Path, files: dict[str, Source], ranks: Mapping[str, int], changes: Changes
) -> None:
    """Put the sources of a kept build folder in order, and add what that takes to `changes`.

    An edited file has the present time there, so that it is newer than the last build's outputs.
    """
    written = {*changes.added, *changes.edited}
    for name, source in files.items():
        if (rank := ranks.get(name, 0)) != source.rank:
            files[name] = source._replace(rank=rank)
            changes.settled += [name] if not rank and name not in written else []

    newest = 0
    by_rank = sorted(files, key=lambda name: files[name].rank)
    for _, group in groupby(by_rank, key=lambda name: files[name].rank):
        names, later = list(group), max(time.time_ns(), newest + 1000)
        for name in names:
            if files[name].time <= newest:
                _set_time(tree, files, name, later)
                changes.touched += [] if name in written else [name]
        newest = max(files[name].time for name in names)


def _set_time(tree: Path, files: dict[str, Source], name: str, nanoseconds: int) -> None:
    path = f"{tree}/{name}"
    os.utime(path, ns=(nanoseconds, nanoseconds), follow_symlinks=False)
    files[name] = files[name]._replace(stamp=stamp(path))
