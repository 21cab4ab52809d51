"""The rules on locks, and the fix."""

from collections.abc import Iterator, Sequence

from vbuild.commands.lint.dockerfiles import LintedDockerfile, span
from vbuild.commands.lint.rules import Rule, Violation, short
from vbuild.core.dockerfile.deadlocks import deadlocks
from vbuild.core.dockerfile.hazards import cache_kind, needs_lock
from vbuild.core.dockerfile.locks import mounts_to_lock
from vbuild.core.dockerfile.mounts import CacheKey, CacheMount


def mounts_to_fix(linted: LintedDockerfile, lock_all: bool) -> list[CacheMount]:
    """Return the mounts that --fix locks. If one use of an id is ignored, all are left alone."""
    ignored = {
        mount.id
        for mount in linted.mounts
        if mount.sharing is None
        and linted.ignores.cover(Rule.UNLOCKED_CACHE, span(mount.instruction))
    }
    return mounts_to_lock(
        linted.mounts, lambda mount: mount.id not in ignored and (lock_all or needs_lock(mount))
    )


def unlocked_caches(linted: LintedDockerfile, lock_all: bool) -> Iterator[Violation]:
    edits = {mount.flag.end for mount in mounts_to_fix(linted, lock_all)}
    kept = {mount.id: mount for mount in linted.mounts if mount.sharing and mount.mode == "shared"}
    for mount in linted.mounts:
        kind, fixable = cache_kind(mount), mount.flag.end in edits
        if mount.sharing is not None or not (kind.hazard or lock_all or fixable):
            continue
        if fixable:
            hint = "Add ,sharing=locked, or let `vbuild lint --fix` do it."
        elif not mount.editable:
            hint = "Add sharing=locked by hand, to every use: --fix cannot safely edit this flag."
        elif mount.id in kept:
            hint = f"Write one mode on every use: line {kept[mount.id].line} keeps it shared."
        else:
            hint = (
                "Add sharing=locked by hand, to every use, and give each id one target. --fix "
                "leaves an id alone if a use is ignored or uneditable, or if it could deadlock."
            )
        why = kind.hazard or ("--lock-all asks for it" if lock_all else "its id is used elsewhere")
        message = f"the {kind.name} at {short(mount.target)} is not locked, and {why}"
        yield linted.violation(Rule.UNLOCKED_CACHE, mount, message, hint, fixable)


def mixed_modes(dockerfiles: Sequence[LintedDockerfile]) -> Iterator[Violation]:
    """Find caches with two sharing modes. An explicit id is compared across files too."""
    firsts: dict[tuple[CacheKey, str], tuple[LintedDockerfile, CacheMount]] = {}
    uses = [(linted, mount) for linted in dockerfiles for mount in linted.mounts]
    # An explicit mode shows the author's intent, so the other uses are compared with it.
    for linted, mount in sorted(uses, key=lambda use: use[1].sharing is None):
        if "$" in mount.mode:
            continue
        local = not mount.has_own_id or "$" in mount.id
        home, first = firsts.setdefault((mount.key, linted.name * local), (linted, mount))
        if mount.mode != first.mode:
            yield linted.violation(
                Rule.MIXED_MODES,
                mount,
                f'the cache "{short(mount.id)}" is {short(mount.mode)} here '
                f"but {short(first.mode)} at {home.name}:{first.line}, "
                "so BuildKit may make a second, cold folder",
                "Write the same sharing= on every use, or give each its own id=.",
            )


def lock_order(dockerfiles: Sequence[LintedDockerfile]) -> Iterator[Violation]:
    homes = {id(mount): linted for linted in dockerfiles for mount in linted.mounts}
    for waits in deadlocks(mount for linted in dockerfiles for mount in linted.mounts):
        holders = {wait.held.key: wait.held for wait in waits}
        for held, awaited in waits:
            holder = holders[awaited.key]
            yield homes[id(awaited)].violation(
                Rule.LOCK_ORDER,
                awaited,
                f'this RUN holds "{short(held.id)}" while it waits for "{short(awaited.id)}", '
                f"which {homes[id(holder)].name}:{holder.line} holds while it waits in turn: "
                "they can deadlock",
                "Give each id the same target everywhere: locks are taken in the order of paths.",
            )
