"""Bring a kept source tree up to date by content.

ninja, make and cargo go by modification times. So a file whose content changed is written anew,
whatever its own time was, and any other is left alone.
"""

import hashlib
import os
import tarfile
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from vbuild.protocol.files import LINK, PACKS, read_entry, walk, write_entry

# The name under which `sync` records the files that came in no archive.
_LOOSE = ""


@dataclass(frozen=True)
class Sources:
    """Where a step's sources come from."""

    folder: Path
    """It holds the archives of `vbuild build`, or the files themselves in a plain Docker build."""
    extra: Mapping[str, tuple[int, bytes]] = field(default_factory=dict)
    """The kind and the content of more files, by path."""
    left_out: Collection[str] = ()

    @property
    def is_packed(self) -> bool:
        return (self.folder / PACKS).is_dir()

    def packs(self) -> set[str]:
        archives = (self.folder / PACKS).iterdir() if self.is_packed else ()
        return {_LOOSE, *(path.name for path in archives)}

    def entries(self, pack: str) -> Iterator[tuple[str, int, bytes]]:
        if pack != _LOOSE:
            return _unpack(self.folder / PACKS / pack)
        names = () if self.is_packed else walk(self.folder, (".git",))
        return chain(
            (
                (name, *read_entry(self.folder / name))
                for name in names
                if name not in self.left_out
            ),
            ((name, *entry) for name, entry in self.extra.items()),
        )


def read_folder(folder: Path) -> dict[str, tuple[int, bytes]]:
    """A folder's files in the form of `Sources.extra`. It need not exist."""
    return {name: read_entry(folder / name) for name in walk(folder)} if folder.is_dir() else {}


def _unpack(pack: Path) -> Iterator[tuple[str, int, bytes]]:
    with tarfile.open(pack) as archive:
        for member in archive:
            if member.issym():
                yield member.name, LINK, os.fsencode(member.linkname)
            elif content := archive.extractfile(member):
                yield member.name, member.mode, content.read()


class Record(NamedTuple):
    pack: str
    digest: str
    stamp: str
    marks: list[str]

    @property
    def is_link(self) -> bool:
        return self.digest.startswith(f"{LINK} ")


@dataclass
class Changes:
    added: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    restored: list[str] = field(default_factory=list)
    """Sources that the last build wrote over."""


def stamp(path: str | Path) -> str:
    try:
        status = os.lstat(path)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_mode}"


def disturbed(tree: Path, files: dict[str, Record]) -> set[str]:
    """The sources that something else has written over, or removed."""
    return {name for name, record in files.items() if stamp(f"{tree}/{name}") != record.stamp}


def sync(
    sources: Sources,
    tree: Path,
    known: dict[str, Record],
    marks_of: Callable[[str, bytes], list[str]] = lambda name, content: [],
) -> tuple[dict[str, Record], Changes]:
    """Make `tree` hold the sources. `known` is what the last call returned."""
    packs = sources.packs()
    lost = disturbed(tree, known)
    intact = packs & {old.pack for old in known.values()} - {_LOOSE, *(known[n].pack for n in lost)}
    files = {name: old for name, old in known.items() if old.pack in intact}
    changes = Changes()
    tree.mkdir(parents=True, exist_ok=True)
    for pack in sorted(packs - intact):
        for name, mode, content in sources.entries(pack):
            digest, old = f"{mode} {hashlib.sha256(content).hexdigest()[:32]}", known.get(name)
            if old is None or old.digest != digest or name in lost:
                write_entry(tree, name, mode, content)
                same = old is not None and old.digest == digest
                (changes.restored if same else changes.edited if old else changes.added).append(
                    name
                )
            files[name] = Record(pack, digest, stamp(tree / name), marks_of(name, content))
    changes.removed = sorted(known.keys() - files.keys())
    for name in changes.removed:
        # Otherwise the name now leads to something new, such as a folder in a file's place.
        if stamp(tree / name) == known[name].stamp and not _behind_link(tree, name):
            (tree / name).unlink()
    return files, changes


def _behind_link(tree: Path, name: str) -> bool:
    return any((tree / parent).is_symlink() for parent in Path(name).parents[:-1])


def remove_others(tree: Path, files: dict[str, Record]) -> None:
    """Leave the tree as a fresh copy would be, but with its sources' times as they are."""
    for name in [name for name in walk(tree) if name not in files]:
        (tree / name).unlink()
    for folder, _, _ in os.walk(tree, topdown=False):
        if Path(folder) != tree and not any(Path(folder).iterdir()):
            Path(folder).rmdir()
