"""Find the CPUs and memory that a process can really use, for builds and runtime images.

This is loaded at each container start, so it avoids pathlib, which takes longer to import than
Python takes to start.
"""
# ruff: noqa: PTH123

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping

# Holds `NAME=VALUE` for each variable that vbuild set, as opposed to the user.
OWN_MARK = "VBUILD_AUTO"


def users_value(name: str, env: Mapping[str, str]) -> str | None:
    """A variable's value, unless it is unset, empty, or still the one that vbuild gave it."""
    value = env.get(name)
    return value if value and f"{name}={value}" not in env.get(OWN_MARK, "").split() else None


def marked(values: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """Variables to set, along with the mark that says they are vbuild's own."""
    kept = [mark for mark in env.get(OWN_MARK, "").split() if mark.split("=")[0] not in values]
    return {**values, OWN_MARK: " ".join([*kept, *(f"{k}={v}" for k, v in values.items())])}


def _text(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read())


def _parts(path: str) -> tuple[str, ...]:
    return tuple(filter(None, path.split("/")))


class Cgroups:
    """A process's cgroups, v1 and v2. An unreadable limit is ignored, and listed in `notes`."""

    def __init__(self, pid: int | str = "self", root: str | os.PathLike[str] = "/") -> None:
        self.notes: list[str] = []
        self._root = os.fspath(root).rstrip("/")
        self._mounts = self._read(f"{self._root}/proc/self/mountinfo").splitlines()
        self._groups = self._read(f"{self._root}/proc/{pid}/cgroup").splitlines()

    def cpus(self) -> tuple[float, str] | None:
        """The tightest CPU quota up the hierarchy, and the folder that sets it."""
        return self._tightest("cpu", self._quota)

    def memory(self) -> tuple[float, str] | None:
        return self._tightest("memory", self._memory_limit)

    def _tightest(
        self, controller: str, read: Callable[[str, bool], float | None]
    ) -> tuple[float, str] | None:
        limits = []
        for folder, v2 in self._folders(controller):
            try:
                limit = read(folder, v2)
            except FileNotFoundError as error:
                self.notes.append(f"{error.filename} is missing")
            except (OSError, ValueError, ArithmeticError) as error:
                self.notes.append(f"the {controller} limit in {folder} is garbled: {error}")
            else:
                if limit is not None and limit > 0:
                    limits.append((limit, folder))
        return min(limits, default=None)

    @staticmethod
    def _quota(folder: str, v2: bool) -> float | None:
        if v2:
            quota, period = _text(f"{folder}/cpu.max").split()
        else:
            quota, period = (_text(f"{folder}/cpu.cfs_{n}_us") for n in ("quota", "period"))
        return None if quota == "max" else int(quota) / int(period)

    @staticmethod
    def _memory_limit(folder: str, v2: bool) -> float | None:
        limit = _text(folder + ("/memory.max" if v2 else "/memory.limit_in_bytes")).strip()
        return None if limit == "max" else int(limit)

    def _folders(self, controller: str) -> Iterator[tuple[str, bool]]:
        for line in self._mounts:
            mount, _, filesystem = (part.split() for part in line.partition(" - "))
            if len(mount) < 5 or len(filesystem) < 3:
                continue
            v2 = filesystem[0] == "cgroup2"
            if not v2 and (filesystem[0] != "cgroup" or controller not in filesystem[2].split(",")):
                continue
            top = self._root + mount[4].replace("\\040", " ")
            group, mounted = self._group("" if v2 else controller), _parts(mount[3])
            # In a container the group may be outside the mount. The mount's root is then that
            # group.
            inside = group[: len(mounted)] == mounted and ".." not in group
            below = group[len(mounted) :] if inside else ()
            for depth in range(len(below) + 1):
                yield "/".join([top, *below[:depth]]), v2

    def _group(self, controller: str) -> tuple[str, ...]:
        for line in self._groups:
            fields = line.split(":", 2)
            if len(fields) == 3 and controller in fields[1].split(","):
                return _parts(fields[2])
        return ()

    def _read(self, path: str) -> str:
        try:
            return _text(path)
        except OSError as error:
            self.notes.append(f"{path} cannot be read: {error.strerror}")
            return ""


def affinity() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cpus(cgroups: Cgroups, cores: int) -> int:
    """Return the whole CPUs within the quota. A thread for a fraction would be throttled."""
    quota = cgroups.cpus()
    return max(1, min(cores, int(quota[0]))) if quota else cores


def physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def usable_memory(cgroups: Cgroups, total: int) -> int:
    limit = cgroups.memory()
    return min(total, int(limit[0])) if limit else total
