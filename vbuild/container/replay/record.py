"""The record of a command: how it is made, and how it is held against the present."""

import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from vbuild.container.replay.files import (
    ASPECTS,
    CONTENT,
    NAMES,
    SECOND,
    Fact,
    Files,
    Status,
    folder_of,
    names_in,
    status_of,
)
from vbuild.container.replay.footprint import Footprint

NINJA_LOG = "/.ninja_log"
# Until a compile adds to it, ninja's other log is a header that holds no time.
_NINJA_DEPS, _NINJA_DEPS_HEADER = "/.ninja_deps", 16


class Output(NamedTuple):
    path: str
    mode: int = 0
    """0 if the command removed it."""
    content: str = ""
    """A file's digest, or a symbolic link's target."""
    size: int = 0
    time: int = 0
    is_new: bool = False
    """Whether the time came from the clock. Otherwise the command set it."""
    time_of: str = ""
    """The file, made earlier in the build, from which the command took the time."""
    link_to: str = ""
    """An earlier output, to which this one is a hard link."""
    in_place: bool = False
    owner: tuple[int, int] | None = None


@dataclass
class Record:
    facts: list[tuple[str, str, Fact]]
    of_image: list[str]
    answers: dict[str, str]
    order: list[list[str]]
    """The files whose times a build tool compared, in groups of equal times."""
    outputs: list[Output]
    """Each folder stands before what it holds."""
    printed: list[tuple[int, str]]
    """Pieces of text, each with its stream."""
    notes: list[str]
    build_began: int
    inner: list[str]
    """The names of the records of the commands that it started."""
    commands: int
    """Their number, with itself and with those that have no record."""

    @property
    def blobs(self) -> dict[str, Output]:
        return {output.content: output for output in self.outputs if stat.S_ISREG(output.mode)}

    def first_difference(self, files: Files, ask: Callable[[str], str | None]) -> str | None:
        """Return a path or a question for which things have changed, or None if nothing has."""
        if files.changed and not files.changed.isdisjoint(self.of_image):
            return min(files.changed.intersection(self.of_image))
        statuses: dict[str, Status | None] = {}
        for aspect, path, fact in self.facts:
            if path not in statuses:
                statuses[path] = status_of(path)
            if files.fact(aspect, path, statuses[path]) != fact:
                return path
        compared = (path for group in self.order for path in group)
        times = {path: status.mtime for path in compared if (status := status_of(path))}
        if in_order(times) != self.order:
            return self.order[0][0]
        return next((asked for asked, told in self.answers.items() if ask(asked) != told), None)


def in_order(times: Mapping[str, int]) -> list[list[str]]:
    groups = defaultdict(list)
    for path in sorted(times):
        groups[times[path]].append(path)
    return [groups[moment] for moment in sorted(groups)]


def sorted_facts(seen: Footprint) -> list[tuple[str, str, Fact]]:
    rows = [(aspect, path, fact) for (aspect, path), fact in seen.facts.items()]
    return sorted(rows, key=lambda row: (ASPECTS.index(row[0]), row[1]))


def check_inputs_held(seen: Footprint, files: Files) -> None:
    """Block a command if another process has changed what it saw. It may have seen both states."""
    for (aspect, path), fact in list(seen.facts.items()):
        if aspect == NAMES and path not in seen.before:
            seen.add_fact(aspect, path, seen.names_before(path, names_in(path)))
        elif not seen.is_own(path) and files.fact(aspect, path, status_of(path)) != fact:
            seen.add_fact(aspect, path, None)


def read_outputs(seen: Footprint, files: Files, started: int, *, is_last: bool) -> list[Output]:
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
                seen.block(f"left {path}, in which a build tool may keep times")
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
