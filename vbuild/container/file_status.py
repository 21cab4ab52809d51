"""What changes whenever a file does."""

from __future__ import annotations

import os
import stat
from typing import NamedTuple


class Status(NamedTuple):
    mode: int
    links: int
    size: int
    mtime: int
    ctime: int
    inode: int
    target: str = ""

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


def from_stat(found: os.stat_result, target: str = "") -> Status:
    times = found.st_mtime_ns, found.st_ctime_ns
    return Status(found.st_mode, found.st_nlink, found.st_size, *times, found.st_ino, target)


def status_of(path: str) -> Status | None:
    try:
        found = os.lstat(path)
        return from_stat(found, os.readlink(path) if stat.S_ISLNK(found.st_mode) else "")
    except OSError:
        return None
