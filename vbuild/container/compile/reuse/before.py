"""Decide, before a build, whether the last wheel or the last build directory can be reused."""

import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from vbuild.container.compile.reuse.record import Record
from vbuild.container.compile.reuse.variables import Variable, reader_of
from vbuild.container.observe.actions import Action, Role


@dataclass(frozen=True)
class Change:
    """How this build differs from the last. The paths are absolute."""

    tree: str
    edited: Collection[str] = ()
    moved: Collection[str] = ()
    """The files and folders that were added or removed, and files whose mode changed."""
    variables: Collection[Variable] = field(default_factory=tuple)

    def shown(self, path: str) -> str:
        return "the top folder" if path == self.tree else path.removeprefix(f"{self.tree}/")


def is_unaffected(record: Record, change: Change) -> bool:
    """Whether the last wheel is still valid, because its build used nothing that has changed."""
    actions = record.actions.values()
    return not (
        any(record.readers(path) or path in record.altered for path in change.edited)
        or any(_may_use_status(action, path) for path in change.edited for action in actions)
        or any(_notices(action, path, change) for path in change.moved for action in actions)
        or Variable.VERSION in change.variables
        or any(reader_of(variable, actions) for variable in change.variables)
    )


def _may_use_status(action: Action, path: str) -> bool:
    """Whether an action may have used a file's size or time, without opening the file.

    A backend that walks a folder calls stat only to tell files from folders. But it may compare a
    file's time with that of a namesake, as it would a.in with a.py.
    """
    if path not in action.looks or action.only_asks_git:
        return False
    if action.role is not Role.BACKEND or os.path.dirname(path) not in action.lists:
        return True
    name = os.path.basename(path)
    others = set(map(os.path.basename, action.looks)) - {name}
    return any(other.partition(".")[0] == name.partition(".")[0] for other in others)


def _notices(action: Action, path: str, change: Change) -> str | None:
    """Describe how an action depends on whether this path exists, or return None."""
    if path in action.reads or path in action.looks or path in action.outputs:
        return f"looked for {change.shown(path)}"
    if (folder := os.path.dirname(path)) in action.lists:
        return f"listed {change.shown(folder)}"
    return None


def reasons_to_clean(record: Record, change: Change, kept: tuple[str, ...]) -> Iterator[str]:
    """Yield the reasons to start clean. `kept` are the folders that persist between builds."""
    yield from unsafe_reads(record, [*change.edited, *change.moved], change)
    native = [
        action
        for action in record.actions.values()
        if action.is_native and not action.only_asks_git
    ]
    for path in change.moved:
        for action in native:
            if how := _notices(action, path, change):
                yield f"{action.program} {how}"
    for path in record.contents.keys() - record.script_files:
        if not path.startswith(kept) and not os.path.lexists(path):
            yield f"the last build used {path}, which is outside the build folder"
    lasting = [action for action in native if not action.is_query]
    for variable in change.variables:
        if found := reader_of(variable, lasting):
            action, place = found
            yield f"{action.program} may read the {variable.name.lower()}, in {change.shown(place)}"


def unsafe_reads(record: Record, paths: Iterable[str], change: Change) -> Iterator[str]:
    for path in paths:
        name = change.shown(path)
        if path in record.altered:
            yield f"the build changes {name}"
        readers = [a for a in record.readers(path) if not is_safe(a, path, record)]
        # Name the tools first. The backend may have read the file too, but only to copy it.
        for action in sorted(readers, key=lambda action: not action.is_native):
            aside = ", in a compile whose output was deleted" if action.role is Role.COMPILE else ""
            yield f"{action.program} read {name}{aside}"


def is_safe(action: Action, path: str, record: Record) -> bool:
    if action.role is Role.COMPILE:
        return bool(action.outputs)
    if action.only_asks_git:
        return True
    return path in record.copied or (action.role is Role.BACKEND and path in record.described)


def finished_compiles(record: Record, change: Change) -> Iterator[tuple[Action, list[str]]]:
    """Yield each compile or link that the backend ran and that is up to date, with its files."""
    stale = {*change.edited, *record.script_files, *record.altered}
    shared = record.shared_outputs()
    for action in record.actions.values():
        if action.role is not Role.COMPILE or not (action.is_direct and action.outputs):
            continue
        is_whole = all(path not in shared and os.path.exists(path) for path in action.outputs)
        if (
            is_whole
            and action.exact
            and stale.isdisjoint(action.reads)
            and not action.reads_temporary
        ):
            yield (
                action,
                [*(path for path in action.reads if path in record.contents), *action.outputs],
            )
