"""What a running command has seen and changed so far, with all that it has started."""

import stat
from collections import defaultdict
from dataclasses import dataclass, field

from vbuild.container.file_status import Status
from vbuild.container.replay.files import Fact, folder_of, names_fact


@dataclass
class Footprint:
    facts: dict[tuple[str, str], Fact] = field(default_factory=dict)
    """By aspect and path: how things were before the command, as far as it has seen them."""
    of_image: set[str] = field(default_factory=set)
    """The paths that it saw, or looked for, as the image has them."""
    answers: dict[str, str] = field(default_factory=dict)
    """What it was told about the world outside, by question."""
    before: dict[str, Status | None] = field(default_factory=dict)
    """Each path that it may have changed, with what was there before."""
    made_earlier: dict[str, int] = field(default_factory=dict)
    """The times of the files that it saw and that this build had made. It may copy such a time."""
    compared: dict[str, int] = field(default_factory=dict)
    """The times of those that a build tool looked at. Their order decides what the tool does."""
    own_times_compared: set[int] = field(default_factory=set)
    """The times of its own files that a build tool looked at. It may have copied or kept those."""
    of_build_tool: set[str] = field(default_factory=set)
    """The paths that a build tool's own process wrote."""
    notes: set[str] = field(default_factory=set)
    """What the step wants to know of a command, whether it runs or is replayed."""
    obstacle: str = ""
    """Why it cannot be recorded, if so. It completes the sentence "The command ..."."""
    _replaced: defaultdict[str, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))

    def block(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle

    def is_own(self, path: str) -> bool:
        """Whether the command alone has decided what is at this path."""
        if path in self.before:
            return True
        folder = folder_of(path)
        return folder in self.before and not ((old := self.before[folder]) and old.is_folder)

    def add_fact(self, aspect: str, path: str, fact: Fact) -> None:
        if fact is None or self.facts.setdefault((aspect, path), fact) != fact:
            self.block(f"shared {path} with another process")

    def add_change(self, path: str, old: Status | None) -> None:
        if path not in self.before:
            old = self.before[path] = None if self.is_own(path) else old
            if old:
                kind = stat.S_IFMT(old.mode)
                is_plain = kind not in (stat.S_IFLNK, stat.S_IFDIR)
                name = path.rpartition("/")[2]
                self._replaced[folder_of(path)][name] = stat.S_IFREG if is_plain else kind

    def names_before(self, folder: str, names: dict[str, int]) -> str:
        """Return the fact of a folder's names, as they were without the command's own changes."""
        inside = folder.rstrip("/")
        kept = {name: kind for name, kind in names.items() if f"{inside}/{name}" not in self.before}
        return names_fact(kept | self._replaced.get(folder, {}))
