"""Find cache mounts that RUNs lock in opposite orders.

BuildKit acquires a RUN's mounts in the order of their paths, and holds those that it has while it
waits for the next. Only a locked mount waits, but it waits for a holder with any sharing mode.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from vbuild.core.dockerfile.mounts import CacheKey, CacheMount

_Links = defaultdict[CacheKey, list[CacheKey]]


class Wait(NamedTuple):
    """One RUN holds a cache while it waits for another."""

    held: CacheMount
    awaited: CacheMount


def deadlocks(mounts: Iterable[CacheMount]) -> list[list[Wait]]:
    """Return the groups of waits that can deadlock. `mounts` must be in file order."""
    runs = groupby(mounts, key=lambda mount: id(mount.instruction))
    waits = [wait for _, run in runs for wait in _waits(run)]
    component = _components(waits)
    groups = defaultdict(list)
    for wait in waits:
        if component[wait.held.key] == component[wait.awaited.key]:
            groups[component[wait.held.key]].append(wait)
    return list(groups.values())


def _waits(run: Iterable[CacheMount]) -> Iterator[Wait]:
    """Pair each mount with the next locked mount. Waits for later locks follow transitively."""
    taken: dict[CacheKey, CacheMount] = {}
    for mount in sorted(run, key=lambda mount: mount.path.removeprefix("/")):
        taken.setdefault(mount.key, mount)
    held: list[CacheMount] = []
    for mount in taken.values():
        if mount.mode == "locked":
            yield from (Wait(earlier, mount) for earlier in held)
            held = []
        held.append(mount)


def _components(waits: list[Wait]) -> dict[CacheKey, CacheKey]:
    """Map each key to the leader of its strongly connected component (Kosaraju's algorithm)."""
    forward: _Links = defaultdict(list)
    backward: _Links = defaultdict(list)
    for held, awaited in waits:
        forward[held.key].append(awaited.key)
        backward[awaited.key].append(held.key)
    seen: set[CacheKey] = set()
    order = [key for start in list(forward) for key in _finishing(start, forward, seen)]
    seen.clear()
    return {key: start for start in reversed(order) for key in _finishing(start, backward, seen)}


def _finishing(start: CacheKey, links: _Links, seen: set[CacheKey]) -> Iterator[CacheKey]:
    """The unseen keys that `start` leads to, in depth-first post-order."""
    stack = [] if start in seen else [(start, iter(links[start]))]
    seen.add(start)
    while stack:
        following = next((key for key in stack[-1][1] if key not in seen), None)
        if following is None:
            yield stack.pop()[0]
        else:
            seen.add(following)
            stack.append((following, iter(links[following])))
