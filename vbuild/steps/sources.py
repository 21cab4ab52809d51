"""Bring a kept source tree up to date by content.

ninja, make and cargo go by modification times. So a file whose content changed is written anew,
whatever its own time was, and any other is left alone.
"""

import hashlib
import os
import stat
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .blind_spots import marks_of
from .common import remove

# `vbuild build` sends the sources in this folder, as archives named by their content.
PACKS = ".vbuild-sources"
LINK, PLAIN, EXECUTABLE = 0, 0o644, 0o755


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


def read_entry(path: Path) -> tuple[int, bytes]:
    """A file's or link's kind, and its content."""
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        return LINK, os.fsencode(path.readlink())
    return EXECUTABLE if mode & stat.S_IXUSR else PLAIN, path.read_bytes()


def walk(root: Path, skip: tuple[str, ...] = ()) -> Iterator[str]:
    """The files and links under a folder, by relative path, less the folders named in `skip`."""
    pending = [""]
    while pending:
        folder = pending.pop()
        with os.scandir(root / folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.name in skip:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{folder}{entry.name}/")
                elif entry.is_file(follow_symlinks=False) or entry.is_symlink():
                    yield folder + entry.name


def _entries(source: Path, pack: str) -> Iterator[tuple[str, int, bytes]]:
    if not pack:
        yield from ((name, *read_entry(source / name)) for name in walk(source, (".git",)))
        return
    with tarfile.open(source / PACKS / pack) as archive:
        for member in archive:
            if member.issym():
                yield member.name, LINK, os.fsencode(member.linkname)
            elif content := archive.extractfile(member):
                yield member.name, member.mode, content.read()


def disturbed(tree: Path, files: dict[str, Record]) -> set[str]:
    """The sources that something else has written over, or removed."""
    return {name for name, record in files.items() if stamp(f"{tree}/{name}") != record.stamp}


def sync(source: Path, tree: Path, known: dict[str, Record]) -> tuple[dict[str, Record], Changes]:
    """Make `tree` hold what `source` does. `known` is what the last call returned."""
    packed = (source / PACKS).is_dir()
    packs = {path.name for path in (source / PACKS).iterdir()} if packed else {""}
    lost = disturbed(tree, known)
    intact = packs & {old.pack for old in known.values()} - {"", *(known[n].pack for n in lost)}
    files = {name: old for name, old in known.items() if old.pack in intact}
    changes = Changes()
    tree.mkdir(parents=True, exist_ok=True)
    for pack in sorted(packs - intact):
        for name, mode, content in _entries(source, pack):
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


def write_entry(tree: Path, name: str, mode: int, content: bytes) -> None:
    for parent in reversed(Path(name).parents[:-1]):
        folder = tree / parent
        if folder.is_symlink() or not folder.is_dir():
            remove(folder)
            folder.mkdir()
    path = tree / name
    remove(path)
    if mode == LINK:
        path.symlink_to(os.fsdecode(content))
    else:
        path.write_bytes(content)
        path.chmod(mode)


def remove_others(tree: Path, files: dict[str, Record]) -> None:
    """Leave the tree as a fresh copy would be, but with its sources' times as they are."""
    for name in [name for name in walk(tree) if name not in files]:
        (tree / name).unlink()
    for folder, _, _ in os.walk(tree, topdown=False):
        if Path(folder) != tree and not any(Path(folder).iterdir()):
            Path(folder).rmdir()
