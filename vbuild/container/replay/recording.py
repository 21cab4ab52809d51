"""Make the record of a command that has just ended, or say why it can have none."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator

from vbuild.container.file_status import Status, status_of
from vbuild.container.replay.commands import Command
from vbuild.container.replay.files import (
    ASPECTS,
    CONTENT,
    NAMES,
    SECOND,
    Fact,
    Files,
    folder_of,
    names_in,
)
from vbuild.container.replay.footprint import Footprint
from vbuild.container.replay.invocation import Invocation
from vbuild.container.replay.record import NINJA_LOG, Output, Record, in_order

LEFT_NO_FILE = "left no file"
# Until a compile adds to it, ninja's other log is a header that holds no time.
_NINJA_DEPS, _NINJA_DEPS_HEADER = "/.ninja_deps", 16


def make_record(
    command: Command, files: Files, printed: list[tuple[int, str]], *, is_last: bool
) -> Record | None:
    """If this returns None, the command's footprint has the obstacle."""
    seen = command.seen
    # It may have stored the secret in any encoding. ccache keeps a compiler's output anyway.
    if not command.compiler_calls and _is_given_secret(command.invocation, files):
        seen.block("was given a secret")
    if not seen.obstacle:
        _check_inputs_held(seen, files)
    outputs = [] if seen.obstacle else _read_outputs(seen, files, command.started, is_last=is_last)
    # Such a command is run for its effect or its answer, as `sleep` and `date` are.
    if not outputs:
        seen.block(LEFT_NO_FILE)
    if seen.obstacle:
        return None
    return Record(
        _sorted_facts(seen),
        sorted(seen.of_image),
        seen.answers,
        in_order(_compared(seen)),
        outputs,
        printed,
        sorted(seen.notes),
        files.began,
        command.inner,
        command.commands,
    )


def _compared(seen: Footprint) -> dict[str, int]:
    """Return the earlier files whose times a build tool saw, on them or on a copy."""
    copied = {
        path: moment
        for path, moment in list(seen.made_earlier.items())
        if {moment, moment - moment % SECOND} & seen.own_times_compared
    }
    return {**copied, **seen.compared}


def _is_given_secret(invocation: Invocation, files: Files) -> bool:
    """The step's own variables do not count. Their secrets are for downloads."""
    values = (value for name, value in invocation.env.items() if os.environ.get(name) != value)
    return files.secrets.is_in(os.fsencode("\n".join([*invocation.arguments, *values])))


def _sorted_facts(seen: Footprint) -> list[tuple[str, str, Fact]]:
    rows = [(aspect, path, fact) for (aspect, path), fact in seen.facts.items()]
    return sorted(rows, key=lambda row: (ASPECTS.index(row[0]), row[1]))


def _check_inputs_held(seen: Footprint, files: Files) -> None:
    """Block a command if another process has changed what it saw. It may have seen both states."""
    for (aspect, path), fact in list(seen.facts.items()):
        if aspect == NAMES and path not in seen.before:
            seen.add_fact(aspect, path, seen.names_before(path, names_in(path)))
        elif not seen.is_own(path) and files.fact(aspect, path, status_of(path)) != fact:
            seen.add_fact(aspect, path, None)


def _read_outputs(seen: Footprint, files: Files, started: int, *, is_last: bool) -> list[Output]:
    """Describe what a command has left behind. Block it if a replay could not restore that."""
    outputs, names = [], defaultdict[tuple[int, int], list[str]](list)
    for path, status in _changed_paths(seen):
        if not status:
            outputs.append(Output(path))
            continue
        old, found = seen.before[path], os.lstat(path)
        output = Output(
            path,
            status.mode,
            status.target,
            time=status.mtime,
            is_new=started < status.mtime <= time.time_ns(),
            owner=(found.st_uid, found.st_gid) if found.st_uid != os.getuid() else None,
        )
        digest = files.digest(path, status) if status.is_file else None
        if not output.is_new and status.mtime > files.began - SECOND:
            output = output._replace(time_of=_source_of_time(seen, path, status.mtime, digest))
        if not (output.is_new or output.time_of) and files.is_made(status):
            output = output._replace(is_new=True)
            if status.is_file:
                seen.block(f"gave {path} the time of an unknown file")
        if status.is_file:
            same_file = names[status.inode, status.links]
            output = output._replace(
                content=digest or "",
                size=status.size,
                link_to=same_file[0] if same_file else "",
                in_place=bool(old and old.is_file and old.inode == status.inode),
            )
            same_file.append(path)
            if not digest:
                seen.block(f"shared {path} with another process")
            if path in seen.of_build_tool and not (is_last or _can_be_retimed(output)):
                seen.block("runs a build tool")
        elif not (status.is_folder or status.target):
            seen.block(f"left the special file {path}")
        outputs.append(output)
    for (_, links), paths in names.items():
        if links != len(paths):
            seen.block(f"left {paths[0]} as a hard link to another file")
    return outputs


def _source_of_time(seen: Footprint, path: str, moment: int, digest: str | None) -> str:
    """Find the file whose time was kept or copied. `cmake --install` copies only whole seconds."""
    if seen.made_earlier.get(path) == moment:
        return path
    lost = 1 if moment % SECOND else SECOND
    near = [other for other, own in list(seen.made_earlier.items()) if 0 <= own - moment < lost]
    if len(near) > 1 or lost > 1:
        near = [other for other in near if digest and seen.facts.get((CONTENT, other)) == digest]
    return near[0] if len(near) == 1 else ""


def _changed_paths(seen: Footprint) -> Iterator[tuple[str, Status | None]]:
    """Yield what is now at each changed path, unless it neither was nor is there."""
    no_folders = set()
    for path in sorted(seen.before):
        status = None if folder_of(path) in no_folders else status_of(path)
        if not (status and status.is_folder):
            no_folders.add(path)
        if status or seen.before[path]:
            yield path, status


def _can_be_retimed(output: Output) -> bool:
    is_empty = output.path.endswith(_NINJA_DEPS) and output.size <= _NINJA_DEPS_HEADER
    return is_empty or output.path.endswith(NINJA_LOG)
