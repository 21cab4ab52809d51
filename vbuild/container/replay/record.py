"""The record of a command: what it holds, and how it is held against the present."""

import stat
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from vbuild.container.file_status import Status, status_of
from vbuild.container.replay.files import Fact, Files

NINJA_LOG = "/.ninja_log"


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
