"""The memory that the running compilers have now, each with all that it has started."""
# ruff: noqa: PTH123

import os
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

_PAGE = os.sysconf("SC_PAGE_SIZE")
# A smaller process is a driver or a shell, which the kernel's figure for a peak leaves out too.
_WORKER_BYTES = 64 * 2**20


class Tree(NamedTuple):
    pids: list[int]
    private: int
    """The bytes that the kernel cannot free by dropping a file's pages."""
    of_workers: int
    """The resident bytes of its large processes together."""


def trees_below(roots: Collection[int]) -> dict[int, Tree]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdecimal, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", 0) as file:
            parent = int(file.read().rpartition(b")")[2].split(None, 2)[1])
            children.setdefault(parent, []).append(int(name))
    trees = {}
    for root in roots:
        pids, private, of_workers = list(children.get(root, ())), 0, 0
        for pid in pids:
            pids += children.pop(pid, ())
            with suppress(OSError, ValueError), open(f"/proc/{pid}/statm", "rb", 0) as file:
                resident, shared = (int(word) * _PAGE for word in file.read().split()[1:3])
                private += resident - shared
                of_workers += resident if resident > _WORKER_BYTES else 0
        trees[root] = Tree(pids, private, of_workers)
    return trees


def used_share_of_machine() -> float:
    with open("/proc/meminfo") as file:
        sizes = {name: int(number) for name, number, *_ in map(str.split, file)}
    return 1 - sizes["MemAvailable:"] / sizes["MemTotal:"]
