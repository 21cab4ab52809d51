"""Bring a source tree up to date by content. Only the archives that have changed are read."""

from __future__ import annotations

import os
import tarfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import IO, NamedTuple

from vbuild.common.protocol.files import (
    LINK,
    PACKS,
    content_id,
    folders_of,
    has_mark,
    open_entry,
    stream_digest,
    walk,
    write_entry,
)
from vbuild.container.file_status import Status, status_of

# The name under which `sync` records the files that came in no archive.
_LOOSE = ""


@dataclass(frozen=True)
class Sources:
    """Where a step's sources come from."""

    folder: Path
    """It holds the archives of `vbuild build`, or the files themselves in a plain Docker build."""
    left_out: Collection[str] = ()
    rendered: Collection[str] = ()
    """These are left out if `vbuild render` has written them."""

    def packs(self) -> set[str]:
        folder = self.folder / PACKS
        return {path.name for path in folder.iterdir()} if folder.is_dir() else {_LOOSE}

    def entries(self, pack: str) -> Iterator[tuple[str, int, IO[bytes]]]:
        """Yield each file's name, mode and content. The content is valid until the next item."""
        for name, mode, content in (
            self._loose() if pack == _LOOSE else _unpack(self.folder / PACKS / pack)
        ):
            if name in self.left_out or (name in self.rendered and has_mark(name, content)):
                continue
            content.seek(0)
            yield name, mode, content

    def _loose(self) -> Iterator[tuple[str, int, IO[bytes]]]:
        for name in walk(self.folder, (".git",)):
            mode, content = open_entry(self.folder / name)
            with content:
                yield name, mode, content


def _unpack(pack: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    with tarfile.open(pack) as archive:
        for member in archive:
            if member.issym():
                yield member.name, LINK, BytesIO(os.fsencode(member.linkname))
            elif content := archive.extractfile(member):
                yield member.name, member.mode, content


class Source(NamedTuple):
    pack: str
    mode: int
    digest: str
    status: Status | None


@dataclass
class Changes:
    added: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)


def sync(
    sources: Sources, tree: Path, known: dict[str, Source]
) -> tuple[dict[str, Source], Changes]:
    """Make `tree` hold the sources. `known` is what the last call returned."""
    packs = sources.packs()
    # These files were overwritten or removed since the last sync.
    lost = {name for name, old in known.items() if status_of(f"{tree}/{name}") != old.status}
    intact = packs & {old.pack for old in known.values()} - {_LOOSE, *(known[n].pack for n in lost)}
    files = {name: old for name, old in known.items() if old.pack in intact}
    changes = Changes()
    tree.mkdir(parents=True, exist_ok=True)
    for pack in sorted(packs - intact):
        for name, mode, content in sources.entries(pack):
            digest, old = content_id(stream_digest(content)), known.get(name)
            is_same = old and (old.mode, old.digest) == (mode, digest)
            if not is_same or name in lost:
                content.seek(0)
                write_entry(tree, name, mode, content)
            if not is_same:
                (changes.edited if old else changes.added).append(name)
            files[name] = Source(pack, mode, digest, status_of(f"{tree}/{name}"))
    changes.removed = sorted(known.keys() - files.keys())
    for name in changes.removed:
        # Leave the path alone if it is now something new, such as a folder that replaced the file.
        if status_of(f"{tree}/{name}") == known[name].status and not _behind_link(tree, name):
            (tree / name).unlink()
    return files, changes


def _behind_link(tree: Path, name: str) -> bool:
    return any((tree / parent).is_symlink() for parent in folders_of(name))
