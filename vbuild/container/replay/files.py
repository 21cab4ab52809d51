"""What can be seen of a path now: the facts that a record is held against."""

import mmap
import os
import stat
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from vbuild.common.protocol.files import content_id, short_digest, stream_digest
from vbuild.common.protocol.redact import Redactor
from vbuild.container.file_status import Status, from_stat

# The aspects of a path, the cheapest to check first. TYPE includes the mode and a link's target.
TYPE, SIZE, TIME, NAMES, CONTENT = ASPECTS = ("type", "size", "time", "names", "content")
Fact = str | int | None
# Linux takes the times of files from this clock, which lags by up to 10 ms.
_CLOCK_REALTIME_COARSE = 5
_SLOW_TO_HASH = 2**20
SECOND = 10**9


def folder_of(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def names_in(folder: str) -> dict[str, int]:
    """Return the type of each entry of a folder."""
    try:
        with os.scandir(folder) as entries:
            return {entry.name: _type_of(entry) for entry in entries}
    except OSError:
        return {}


def _type_of(entry: "os.DirEntry[str]") -> int:
    return stat.S_IFLNK if entry.is_symlink() else stat.S_IFDIR if entry.is_dir() else stat.S_IFREG


def names_fact(names: dict[str, int]) -> str:
    return short_digest("/".join(f"{name}/{names[name]}" for name in sorted(names)))


def file_clock() -> int:
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)


def wait_until_after(moment: int) -> None:
    """Wait until a file that is written gets a later time than `moment`."""
    # The limit is for a clock that has been set back.
    while 0 <= moment - file_clock() < SECOND:
        time.sleep(0.0005)


@dataclass(frozen=True)
class Places:
    """The parts of the file system. Each is given by folders that end with a slash."""

    varying: tuple[str, ...]
    """Where two builds may differ from the start. All else is the image."""
    ignored: tuple[str, ...]
    """These files are neither inputs nor outputs."""
    undated: tuple[str, ...] = ()
    """Caches, whose files' times mean nothing."""
    secret: tuple[str, ...] = ()
    """A command that opens one of these files is never recorded."""


class Files:
    def __init__(self, places: Places, began: int, secrets: Redactor | None = None) -> None:
        """A file whose time is `began` or later counts as made by this build."""
        self.places, self.began = places, began
        self.secrets = secrets or Redactor()
        self.with_secret: set[Fact] = set()
        """The digests of the files that hold a secret."""
        self.changed: set[str] = set()
        """The paths of the image that this build has changed, and their `listing_of`."""
        self.digests: dict[Status, str] = {}
        self._hashing: dict[Status, threading.Lock] = {}

    def is_of_image(self, path: str) -> bool:
        """Whether a path is still as the image has it. Nothing else then needs to be checked."""
        return not (path in self.changed or f"{path}/".startswith(self.places.varying))

    def will_change(self, path: str) -> None:
        if not f"{path}/".startswith(self.places.varying):
            self.changed.update((path, listing_of(folder_of(path))))

    def is_made(self, status: Status) -> bool:
        return self.began <= status.mtime <= time.time_ns()

    def fact(self, aspect: str, path: str, status: Status | None) -> Fact:
        """Return None if the fact cannot be had, because the file is no longer as in `status`."""
        if aspect == NAMES:
            return names_fact(names_in(path))
        if not status:
            return ""
        if aspect == TYPE:
            return f"{status.mode:o} {status.target}"
        if aspect == SIZE:
            return f"{status.size}{' linked' * (status.links > 1)}"
        if aspect == TIME:
            is_undated = self.is_made(status) or path.startswith(self.places.undated)
            return 0 if is_undated else status.mtime
        return self.digest(path, status)

    def digest(self, path: str, status: Status) -> str | None:
        """Hash a file, once in a build. Return None if it is no longer as in `status`."""
        if status in self.digests:
            return self.digests[status]
        with self._hashing.setdefault(status, threading.Lock()):
            return self.digests.get(status) or self._hash(path, status)

    def _hash(self, path: str, status: Status) -> str | None:
        if status.size > _SLOW_TO_HASH:
            wait_until_after(status.ctime)
        # A write within the same tick of the clock would leave the status as it is. Some file
        # systems keep only whole seconds.
        is_settled = file_clock() > status.ctime + (0 if status.ctime % SECOND else SECOND)
        try:
            with Path(path).open("rb", buffering=0) as file:
                digest = content_id(stream_digest(file))
                if from_stat(os.fstat(file.fileno())) != status:
                    return None
                if self.secrets and status.size:
                    with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
                        self.with_secret.update([digest] if self.secrets.is_in(content) else [])
        except (OSError, ValueError):
            return None
        if is_settled:
            self.digests[status] = digest
        return digest


def listing_of(folder: str) -> str:
    """Return what stands for a folder's names in a set of paths."""
    return f"{folder}/."
