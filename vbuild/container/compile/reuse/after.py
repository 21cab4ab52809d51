"""Check the result of a build that reused its build directory.

A build tool does not say which dependencies it tracks, so this checks what happened: each action
that read a changed file must have run again. If one did not, the wheel is discarded.
"""

import filecmp
import os
from collections.abc import Iterator

from vbuild.container.compile.reuse.before import Change, is_safe, unsafe_reads
from vbuild.container.compile.reuse.record import Record, digest_of
from vbuild.container.compile.reuse.variables import Variable, reader_of
from vbuild.container.observe.actions import BACKEND, Action, Observation, Role


def reasons_to_distrust(
    last: Record, new: Record, seen: Observation, change: Change, *, compare_commands: bool
) -> Iterator[str]:
    """Yield the reasons why an incremental build's wheel may differ from a clean build's."""
    changed = {
        path
        for path, old in last.contents.items()
        if path not in new.contents or old.digest != new.contents[path].digest
    }
    for path in (changed & (last.altered | new.altered)) - last.script_files - new.script_files:
        yield f"the build changes {change.shown(path)}, with a different result this time"
    # For the build tools, a file that a script generates counts as a source.
    for path in changed & (last.script_files | new.script_files):
        for action in new.readers(path):
            if action.is_native and not action.is_query and not is_safe(action, path, new):
                yield f"{action.program} read {change.shown(path)}"
    yield from _missed(last, new, seen, changed, change)
    yield from _out_of_order(last, new, seen, change)
    present = (path for path in (*change.edited, *change.moved) if os.path.lexists(path))
    yield from unsafe_reads(new, present, change)
    yield from _unexplained_members(last, new, change)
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
    """Yield the problems that come from outputs of the last build.

    In a kept build directory, a file exists before the step that makes it runs, and even if that
    step never runs.
    """
    made = {path for action in last.actions.values() if action.is_native for path in action.outputs}
    shipped = set(new.shipped.values())
    known = last.script_files | last.actions[BACKEND].reads.keys()
    for path in sorted((made - known).intersection(seen.actions[BACKEND].reads)):
        if os.path.isfile(path) and digest_of(path) in shipped:
            yield f"the backend shipped {change.shown(path)}, a leftover from the last build"
    compiled = {
        path: key
        for key, action in last.actions.items()
        if action.role is Role.COMPILE
        for path in action.outputs
    }
    shared = last.shared_outputs()
    for path, writer in seen.writers.items():
        # A second configure run can produce different flags, because of what the first cached.
        is_other = writer.role is Role.COMPILE and compiled.get(path, writer.key) != writer.key
        if is_other and path not in shared:
            yield f"{change.shown(path)} was made by another command than the last time"
        if path in compiled and writer.role is Role.TOOL:
            again = seen.actions.get(compiled[path])
            if not again or again.is_up_to_date:
                yield f"{writer.program} changed {change.shown(path)} a second time"


def _unexplained_members(last: Record, new: Record, change: Change) -> Iterator[str]:
    """Yield changes to the wheel's list of files that no source change explains.

    A backend that searches the tree may mistake leftover build outputs for the project's files.
    """
    moved = {os.path.basename(path) for path in change.moved}
    for name in sorted(last.shipped.keys() ^ new.shipped.keys()):
        if os.path.basename(name) not in moved:
            yield f"{name} was added or removed, and no source of that name was"
    for name, digest in new.shipped.items():
        is_listing = name.startswith(".dist-info/") and name.count("/") == 1
        if is_listing and name != ".dist-info/METADATA" and digest != last.shipped.get(name):
            yield f"the wheel's {os.path.basename(name)} changed"


def _left_over(before: Action, again: Action, record: Record) -> Iterator[str]:
    """Yield the outputs of a generator's last run that it has neither rewritten nor read."""
    by_size: dict[int, list[str]] = {}
    for path in filter(os.path.isfile, before.reads):
        by_size.setdefault(os.stat(path).st_size, []).append(path)
    for path in filter(os.path.isfile, before.outputs - again.outputs - again.reads.keys()):
        is_used = any(reader.key != before.key for reader in record.readers(path))
        # An installer skips a copy that is up to date.
        if is_used and not _is_copy(path, by_size.get(os.stat(path).st_size, [])):
            yield path


def _is_copy(path: str, others: list[str]) -> bool:
    name = os.path.basename(path)
    likeliest_first = sorted(others, key=lambda other: os.path.basename(other) != name)
    return any(
        filecmp.cmp(other, path, shallow=False) for other in likeliest_first if other != path
    )


def _other_commands(last: Record, new: Record, seen: Observation, change: Change) -> Iterator[str]:
    """Yield the differences between the commands that the backend ran now and last time.

    A setup.py can turn any of its inputs into an option, which a tool then caches.
    """
    for digest in seen.commands.keys() - last.commands.keys() - last.early_commands:
        yield f"the backend ran {seen.commands[digest]} with other arguments or variables"
    # The backend may skip a command whose output exists. If its inputs have changed, there is no
    # way to know what arguments that command would have now.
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
    """Whether a compile failed on an edited source itself, and so would fail in a clean build."""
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
            # A compile reads its own old object, so do not count that as a generated input.
            own = last.actions[key].outputs if key in last.actions else set()
            if derived.isdisjoint(action.reads.keys() - action.outputs - own):
                return True
    return False
