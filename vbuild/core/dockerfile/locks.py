"""Locking cache mounts, and checking that the locks can work."""

from collections.abc import Callable

from vbuild.core.dockerfile.deadlocks import deadlocks
from vbuild.core.dockerfile.mounts import CacheMount, cache_mounts
from vbuild.core.dockerfile.parser import parse
from vbuild.core.errors import InputError

LOCK = ",sharing=locked"


def inject_locks(
    text: str, name: str = "Dockerfile", *, wanted: Callable[[CacheMount], bool] | None = None
) -> str:
    """Append `,sharing=locked` to the cache mounts that have no mode, and change nothing else.

    Either all uses of an id are locked, or none. If `wanted` is given, an id is locked only if
    `wanted` accepts at least one of its uses and the lock cannot be part of a deadlock.
    """
    dockerfile = parse(text, name)
    mounts = mounts_to_lock(cache_mounts(dockerfile), wanted)
    return dockerfile.with_insertions((mount.flag.end, LOCK) for mount in mounts)


def mounts_to_lock(
    mounts: list[CacheMount], wanted: Callable[[CacheMount], bool] | None = None
) -> list[CacheMount]:
    """Return the mounts that `inject_locks` edits."""
    ids = {mount.id for mount in mounts if wanted is None or wanted(mount)}
    # If a shared mount's cache is locked, BuildKit gives it a second folder, defeating the lock.
    ids -= {mount.id for mount in mounts if _may_stay_shared(mount)}
    if wanted is not None:
        locked = (m._replace(sharing=m.sharing or "locked") if m.id in ids else m for m in mounts)
        ids -= {wait.awaited.id for waits in deadlocks(locked) for wait in waits}
    return [mount for mount in mounts if mount.id in ids and mount.sharing is None]


def _may_stay_shared(mount: CacheMount) -> bool:
    if mount.sharing is None:
        return not mount.editable
    return mount.mode not in ("locked", "private")


def check_mounts(text: str, name: str = "Dockerfile") -> None:
    """Raise InputError if one cache id has two sharing modes, or two target paths."""
    first_uses: dict[str, CacheMount] = {}
    for mount in cache_mounts(parse(text, name)):
        first = first_uses.setdefault(mount.id, mount)
        if mount.mode != first.mode:
            raise InputError(
                f'the cache "{first.id}" is {first.mode} on line {first.line} '
                f"but {mount.mode} on line {mount.line}",
                where=f"{name}:{mount.line}",
                hint="Write the same sharing= on every use, or give each its own id=. With two "
                "modes BuildKit makes a second, cold folder, and the lock no longer holds.",
            )
        if mount.path != first.path:
            raise InputError(
                f'the cache "{first.id}" is mounted at {first.path} on line {first.line} '
                f"but at {mount.path} on line {mount.line}",
                where=f"{name}:{mount.line}",
                hint="Write the same target= on every use, or give each its own id=. BuildKit "
                "takes locks in the order of their paths, so two paths can deadlock builds.",
            )
