"""Whether a build folder may be kept: judged before the build, and checked after it.

A build tool says nothing of what it follows. So the check after the build looks at what happened:
each action that read a changed file must have run again. If one did not, the wheel is thrown away.
"""

import filecmp
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from vbuild.container.compile.reuse.record import Record, digest_of
from vbuild.container.compile.reuse.variables import Variable, reader_of
from vbuild.container.observe.actions import BACKEND, Action, Observation, Role
from vbuild.container.paths import FILE_LIST

_LISTS_EVERY_FILE = str(FILE_LIST)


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
    """Whether the last wheel stands, because nothing in its build saw what has changed."""
    actions = record.actions.values()
    return not (
        any(record.readers(path) or path in record.altered for path in change.edited)
        or any(_may_know_size(action, path) for path in change.edited for action in actions)
        or any(_notices(action, path, change) for path in change.moved for action in actions)
        or Variable.VERSION in change.variables
        or any(reader_of(variable, actions) for variable in change.variables)
    )


def _may_know_size(action: Action, path: str) -> bool:
    """A program that walks a folder looks at each file in it, only to tell files from folders."""
    walks = os.path.dirname(path) in action.lists or _LISTS_EVERY_FILE in action.outside
    return path in action.looks and not walks


def _notices(action: Action, path: str, change: Change) -> str | None:
    """How an action depends on whether this path exists."""
    if path in action.reads or path in action.looks or path in action.outputs:
        return f"looked for {change.shown(path)}"
    if (folder := os.path.dirname(path)) in action.lists:
        return f"listed {change.shown(folder)}"
    return "listed every file" if _LISTS_EVERY_FILE in action.outside else None


def reasons_before(record: Record, change: Change, kept: tuple[str, ...]) -> Iterator[str]:
    """Why the build must start clean. `kept` are the folders that outlive a build."""
    yield from _unsafe_reads(record, [*change.edited, *change.moved], change)
    native = [action for action in record.actions.values() if action.is_native]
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


def _unsafe_reads(record: Record, paths: Iterable[str], change: Change) -> Iterator[str]:
    for path in paths:
        name = change.shown(path)
        if path in record.altered:
            yield f"the build changes {name}"
        readers = [a for a in record.readers(path) if not _is_safe(a, path, record)]
        # The backend may have read it too, but only to copy it.
        for action in sorted(readers, key=lambda action: not action.is_native):
            aside = ", in a trial compile" if action.role is Role.COMPILE else ""
            yield f"{action.program} read {name}{aside}"


def _is_safe(action: Action, path: str, record: Record) -> bool:
    if action.role is Role.COMPILE:
        return bool(action.outputs)
    return path in record.copied or (action.role is Role.BACKEND and path in record.described)


def reasons_after(
    last: Record, new: Record, seen: Observation, change: Change, *, compare_commands: bool
) -> Iterator[str]:
    """Why the wheel of a build in a kept folder may differ from that of a clean one."""
    changed = {
        path
        for path, old in last.contents.items()
        if path not in new.contents or old.digest != new.contents[path].digest
    }
    for path in (changed & (last.altered | new.altered)) - last.script_files - new.script_files:
        yield f"the build changes {change.shown(path)}, and did so otherwise this time"
    # What a script generates is a source to the tools.
    for path in changed & (last.script_files | new.script_files):
        for action in new.readers(path):
            if action.is_native and not action.is_query and not _is_safe(action, path, new):
                yield f"{action.program} read {change.shown(path)}"
    yield from _missed(last, new, seen, changed, change)
    yield from _out_of_order(last, new, seen, change)
    present = (path for path in (*change.edited, *change.moved) if os.path.lexists(path))
    yield from _unsafe_reads(new, present, change)
    if compare_commands:
        yield from _other_commands(last, new, seen, change)


def _missed(
    last: Record, new: Record, seen: Observation, changed: set[str], change: Change
) -> Iterator[str]:
    for key, action in last.actions.items():
        stale = sorted(changed.intersection(action.reads)) if action.is_native else []
        if action.is_query or not (stale or action.reads_temporary):
            continue
        name = change.shown(stale[0]) if stale else "a temporary file"
        if not (again := seen.actions.get(key)):
            yield f"{action.program} read {name}, and the build did not run it again"
        elif action.role is Role.TOOL and not action.starts_compiles:
            for path in _left_over(action, again, new):
                yield f"{action.program} read {name}, and left {change.shown(path)} as it was"


def _out_of_order(last: Record, new: Record, seen: Observation, change: Change) -> Iterator[str]:
    """In a kept folder, a file is there before the step that makes it, and without that step."""
    made = {path for action in last.actions.values() if action.is_native for path in action.outputs}
    known = last.script_files | last.actions[BACKEND].reads.keys()
    for path in sorted((made - known).intersection(seen.actions[BACKEND].reads)):
        if os.path.isfile(path) and digest_of(path) in new.shipped:
            yield f"the backend shipped {change.shown(path)}, which the last build left"
    compiled = {
        path: key
        for key, action in last.actions.items()
        if action.role is Role.COMPILE
        for path in action.outputs
    }
    for path, writer in seen.writers.items():
        if path in compiled and writer.role is Role.TOOL:
            again = seen.actions.get(compiled[path])
            if not again or again.is_up_to_date:
                yield f"{writer.program} changed {change.shown(path)} a second time"


def _left_over(before: Action, again: Action, record: Record) -> Iterator[str]:
    """What a generator made of its old inputs, and has neither made again nor compared."""
    by_size: dict[int, list[str]] = {}
    for path in filter(os.path.isfile, before.reads):
        by_size.setdefault(os.stat(path).st_size, []).append(path)
    for path in filter(os.path.isfile, before.outputs - again.outputs - again.reads.keys()):
        if any(reader.key != before.key for reader in record.readers(path)):
            # An installer skips a copy that is up to date.
            alike = by_size.get(os.stat(path).st_size, [])
            alike = sorted(
                alike, key=lambda other: os.path.basename(other) != os.path.basename(path)
            )
            if not any(
                other != path and filecmp.cmp(other, path, shallow=False) for other in alike
            ):
                yield path


def _other_commands(last: Record, new: Record, seen: Observation, change: Change) -> Iterator[str]:
    """A setup.py can turn any of its inputs into an option, which a tool then remembers."""
    for digest in seen.commands.keys() - last.commands.keys():
        yield f"the backend ran {seen.commands[digest]} with other arguments or variables"
    # It may skip a command whose result is there. Nothing shows what that would be today.
    backend = new.actions[BACKEND]
    inputs_differ = (
        change.moved
        or Variable.VERSION in change.variables
        or any(reader_of(variable, [backend]) for variable in change.variables)
        or not new.described.isdisjoint(change.edited)
    )
    for digest in last.commands.keys() - seen.commands.keys() if inputs_differ else ():
        yield f"the backend did not run {last.commands[digest]} again"


def is_true_failure(last: Record, seen: Observation, change: Change) -> bool:
    """Whether a compile failed on an edited source itself, and so would in a clean folder."""
    derived: set[str] = set()
    waiting = [action for action in last.actions.values() if action.is_native]
    frontier = set(change.edited)
    while frontier:
        reached = [action for action in waiting if not frontier.isdisjoint(action.reads)]
        waiting = [action for action in waiting if frontier.isdisjoint(action.reads)]
        frontier = {path for action in reached for path in action.outputs}
        derived |= frontier
    if not all(map(os.path.lexists, last.script_files.intersection(last.contents))):
        return False
    for key, action in seen.actions.items():
        if action.failed and not action.reads.keys().isdisjoint(change.edited):
            # A compile looks at its own old object.
            own = last.actions[key].outputs if key in last.actions else set()
            if derived.isdisjoint(action.reads.keys() - action.outputs - own):
                return True
    return False
