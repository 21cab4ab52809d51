"""`vbuild cache`: this project's caches, and nobody else's."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from vbuild.engine import cache_records, images
from vbuild.engine.builder import Builder
from vbuild.engine.cache_records import Record
from vbuild.engine.client import Refusal
from vbuild.host import state
from vbuild.host.flock import LockFile
from vbuild.host.locks import Locks
from vbuild.host.stop import Stop
from vbuild.project import Project
from vbuild.render.layout import EXPORT_LABEL, cache_id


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
    """Of the source archives that were removed."""


def _matches(name: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs or ["*"])


def _distinct(builders: Sequence[Builder]) -> list[Builder]:
    """In the order in which their locks are taken."""
    return sorted({b.identity: b for b in builders}.values(), key=lambda b: b.identity)


def find_caches(project: str, builders: Sequence[Builder], globs: Sequence[str]) -> list[Cache]:
    prefix = cache_id(project, "", "").removesuffix("/")
    found = [
        Cache(builder, record.mount.removeprefix(prefix), record)
        for builder in _distinct(builders)
        for record in cache_records.cache_mounts(builder, prefix)
    ]
    # Each pod of a kubernetes builder answers for all of them.
    wanted = {c.record.record: c for c in found if _matches(c.name, globs)}
    return sorted(wanted.values(), key=lambda cache: (cache.builder.name, cache.name))


def prune(
    project: Project,
    builders: Sequence[Builder],
    globs: Sequence[str],
    timeout: float | None,
    say: Callable[[str], None],
) -> Pruned:
    """It waits for the project's builds on these builders, and for no others."""
    said = {""}

    def on_wait(what: str) -> None:
        if what not in said:
            said.add(what)
            say(f"waiting for {what}")

    locks, removed, left, untagged = Locks("", timeout, Stop(), on_wait), [], [], []
    for builder in _distinct(builders):
        with locks.caches(project.name, builder.identity, alone=True):
            before = find_caches(project.name, [builder], globs)
            cache_records.remove(builder, [cache.record for cache in before])
            left += find_caches(project.name, [builder], globs)
            kept = {cache.record.record for cache in left}
            removed += [cache for cache in before if cache.record.record not in kept]
            exported = dict.fromkeys(_exported(project.name, builder, globs, before))
            untagged += [image for image in exported if images.remove(builder.docker, image)]
    archives = _remove_archives(project) if _matches("sources", globs) else 0
    return Pruned(removed, left, untagged, archives)


def _exported(
    project: str, builder: Builder, globs: Sequence[str], caches: Sequence[Cache]
) -> Iterator[str]:
    """An engine's own builder keeps a copy of each image that it pushes."""
    if not builder.is_engine:
        return
    conditions = [] if globs else [f"label={EXPORT_LABEL}.project={project}"]
    for cache in caches:
        tool, _, scope = cache.name.partition("/")
        if tool in ("ccache", "cargo-target"):
            conditions.append(f"label={EXPORT_LABEL}.mount={cache.record.mount}")
            # Those of format 1 have no label. A pattern's `*` stands for one part of a name.
            tag = f"cache-{project}-{scope}-{tool}"
            conditions += [f"reference={'*/' * depth}*:{tag}" for depth in range(4)]
    for condition in conditions:
        with suppress(Refusal):
            yield from images.names(builder.docker, condition)


def _remove_archives(project: Project) -> int:
    """Those of every checkout. A running build has links of its own to the ones that it uses."""
    stores = [*state.folder("sources").glob(f"{project.name}@*")]
    # Where release 0.1.0 kept them.
    stores += state.folder("sources").glob(state.key(project.context))
    size = 0
    for store in stores:
        with LockFile(store) as mutex:
            mutex.lock()
            for path in store.iterdir():
                size += path.stat().st_size
                path.unlink()
    return size
