"""`vbuild cache`: this project's cache mounts, and nobody else's."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from vbuild.engine import cache_records
from vbuild.engine.builder import Builder
from vbuild.engine.cache_records import Record
from vbuild.host.locks import Locks
from vbuild.host.stop import Stop
from vbuild.render.layout import cache_id


class Cache(NamedTuple):
    builder: Builder
    name: str
    """Its tool and scope, such as `ccache/cu129-x86_64`."""
    record: Record

    def as_json(self) -> dict[str, object]:
        return {"name": self.name, "builder": self.builder.name, "bytes": self.record.size}


def find_caches(project: str, builders: Sequence[Builder], globs: Sequence[str]) -> list[Cache]:
    prefix = cache_id(project, "", "").removesuffix("/")
    found = [
        Cache(builder, record.mount.removeprefix(prefix), record)
        for builder in {builder.name: builder for builder in builders}.values()
        for record in cache_records.cache_mounts(builder, prefix)
    ]
    wanted = [c for c in found if any(fnmatchcase(c.name, glob) for glob in globs or ["*"])]
    return sorted(wanted, key=lambda cache: (cache.builder.name, cache.name))


def prune(
    project: str,
    builders: Sequence[Builder],
    globs: Sequence[str],
    timeout: float | None,
    say: Callable[[str], None],
) -> tuple[list[Cache], list[Cache]]:
    """The caches that were removed, and those that a build elsewhere is using."""
    said = {""}

    def on_wait(what: str) -> None:
        if what not in said:
            said.add(what)
            say(f"waiting for {what}")

    with Locks("", timeout, Stop(), on_wait).caches(project, alone=True):
        before = find_caches(project, builders, globs)
        for builder in builders:
            cache_records.remove(builder, [c.record for c in before if c.builder is builder])
        left = find_caches(project, builders, globs)
    kept = {cache.record.record for cache in left}
    return [cache for cache in before if cache.record.record not in kept], left
