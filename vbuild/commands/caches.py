"""`vbuild cache`: list and prune the caches of this project only."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from vbuild.common.protocol.files import remove, walk
from vbuild.core.engine import cache_records, images
from vbuild.core.engine.builder import Builder
from vbuild.core.engine.cache_records import Record
from vbuild.core.engine.client import Refusal
from vbuild.core.host import state
from vbuild.core.host.flock import LockFile
from vbuild.core.host.locks import Locks
from vbuild.core.render.layout import EXPORT_LABEL, cache_id


class Cache(NamedTuple):
    builder: Builder
    name: str
    """Its tool and scope, such as `ccache/cu129-x86_64`."""
    record: Record

    def as_json(self) -> dict[str, object]:
        return {"name": self.name, "builder": self.builder.name, "bytes": self.record.size}


class Pruned(NamedTuple):
    removed: list[Cache]
    left: list[Cache]
    images: list[str]
    """The engine's copies of exported caches that were removed."""
    archive_bytes: int
    """The total size of the source archives that were removed."""


def _matches(name: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs or ["*"])


def _distinct(builders: Sequence[Builder]) -> list[Builder]:
    """Return each builder once, in the order in which their locks must be taken."""
    return sorted({b.identity: b for b in builders}.values(), key=lambda b: b.identity)


def find_caches(project: str, builders: Sequence[Builder], globs: Sequence[str]) -> list[Cache]:
    prefix = cache_id(project, "", "").removesuffix("/")
    found = [
        Cache(builder, record.mount.removeprefix(prefix), record)
        for builder in _distinct(builders)
        for record in cache_records.cache_mounts(builder, prefix)
    ]
    # Each pod of a kubernetes builder reports the records of all pods, so drop duplicates.
    wanted = {c.record.record: c for c in found if _matches(c.name, globs)}
    return sorted(wanted.values(), key=lambda cache: (cache.builder.name, cache.name))


def prune(
    project: str,
    builders: Sequence[Builder],
    globs: Sequence[str],
    timeout: float | None,
    say: Callable[[str], None],
) -> Pruned:
    """Remove the matching caches, after waiting for this project's builds on these builders."""
    locks, removed, left, untagged = Locks.of_command(timeout, say), [], [], []
    for builder in _distinct(builders):
        with locks.caches(project, builder.identity, alone=True):
            before = find_caches(project, [builder], globs)
            cache_records.remove(builder, [cache.record for cache in before])
            left += find_caches(project, [builder], globs)
            kept = {cache.record.record for cache in left}
            removed += [cache for cache in before if cache.record.record not in kept]
            exported = dict.fromkeys(_exported(project, builder, globs, before))
            untagged += [image for image in exported if images.remove(builder.docker, image)]
    archives = _remove_archives(project) if _matches("sources", globs) else 0
    return Pruned(removed, left, untagged, archives)


def _exported(
    project: str, builder: Builder, globs: Sequence[str], caches: Sequence[Cache]
) -> Iterator[str]:
    """Yield the local copies of exported caches. An engine's builder keeps what it pushes."""
    if not builder.is_engine:
        return
    conditions = [] if globs else [f"label={EXPORT_LABEL}.project={project}"]
    for cache in caches:
        if cache.name.startswith(("ccache/", "records/")):
            conditions.append(f"label={EXPORT_LABEL}.mount={cache.record.mount}")
    for condition in conditions:
        with suppress(Refusal):
            yield from images.names(builder.docker, condition)


def _remove_archives(project: str) -> int:
    """Remove the source archives of every checkout of the project, and return their size.

    A running build is not affected, because it has its own links to the archives that it uses.
    """
    size = 0
    for store in state.folder("sources").glob(f"{project}@*"):
        with LockFile(store) as mutex:
            mutex.lock()
            size += sum((store / name).stat().st_size for name in walk(store))
            for path in store.iterdir():
                remove(path)
    return size
