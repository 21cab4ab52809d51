"""Divide the compiles among the shards. Every shard comes to the same result by itself."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from statistics import median

# The assumed seconds for a kind of file that no build has timed. A bad guess only makes the shards
# uneven.
_GUESSES = {".cu": 10.0, ".c": 1.0, ".s": 0.1, ".S": 0.1}
_CPP_GUESS = 4.0


def costs(sources: Iterable[str], times: Mapping[str, float]) -> dict[str, float]:
    """Estimate the compile seconds of each source. One that is listed twice counts twice."""
    counts = Counter(sources)
    by_kind: dict[str, list[float]] = {}
    for source in counts.keys() & times.keys():
        by_kind.setdefault(PurePosixPath(source).suffix, []).append(times[source])
    typical = {**_GUESSES, **{kind: median(own) for kind, own in by_kind.items()}}
    return {
        source: count * times.get(source, typical.get(PurePosixPath(source).suffix, _CPP_GUESS))
        for source, count in counts.items()
    }


def share(seconds: Mapping[str, float], number: int, count: int) -> list[str]:
    """Return the sources of shard `number` (counted from 1), slowest first.

    Each source in turn goes to the shard that has the least work so far.
    """
    loads, own = [(0.0, shard) for shard in range(1, count + 1)], []
    for source in sorted(seconds, key=lambda source: (-seconds[source], source)):
        load, shard = loads[0]
        heapq.heapreplace(loads, (load + seconds[source], shard))
        own += [source] if shard == number else []
    return own
