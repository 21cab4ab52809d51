"""Packs a cache mount into archives, and unpacks them. It uses only the standard library.

An exported cache is a folder with `cache.json` and the files that it names. protocol/exports.py
describes the formats.
"""

import hashlib
import io
import json
import os
import shutil
import stat
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from vbuild.common.protocol.events import Note
from vbuild.common.protocol.exports import (
    ABSORBED,
    FORMAT,
    INDEX,
    NOTES,
    TIMES_LOG,
    UNFINISHED,
    Part,
    is_unfinished,
    part_name,
    read_index,
)
from vbuild.common.protocol.files import file_digest, remove, walk
from vbuild.common.protocol.settings import TransferSettings
from vbuild.container.paths import OUT
from vbuild.container.reporting import StepError, send

MAX_GIB = 100
MAX_MEMBERS = 5_000_000
# With room for a layer's own headers, this is at most 1 GB.
PART_BYTES = 990 * 10**6
# Small files get archives of their own. They include ccache's counters and manifests, which change
# with every build and would otherwise change the archives of the objects too.
_SMALL_BYTES = 2**18
# An image can have about 125 layers.
_MOST_ARCHIVES, _MOST_LAYERS = 64, 120
_PART_TIME = 1262304000
_MOUNT = Path("/mount")
# Two names in the mount: the folder of an import in progress, and the list of which file was in
# which archive at the last export or import.
_DRAFT, _GROUPS = ".import", ".archives.json"


def pack(mount: Path, folder: Path, *, unfinished: bool = False) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    statuses = ((name, (mount / name).lstat()) for name in walk(mount, (_DRAFT, _GROUPS)))
    files = {name: status for name, status in statuses if stat.S_ISREG(status.st_mode)}
    groups = _grouped(
        {name: _packed_size(name, files[name]) for name in files}, _last_groups(mount)
    )
    archives = [_write_archive(mount, {name: files[name] for name in g}, folder) for g in groups]
    mark = {UNFINISHED: True} if unfinished else {}
    (folder / INDEX).write_text(json.dumps({"format": FORMAT, "archives": archives, **mark}))
    for path in folder.iterdir():
        # So that the same part always gives the same layer.
        os.utime(path, (_PART_TIME, _PART_TIME))
    (mount / _GROUPS).write_text(json.dumps(groups))


def _packed_size(name: str, status: os.stat_result) -> int:
    """Return an upper bound for a file's size in a tar archive, with headers and padding."""
    return status.st_size + len(os.fsencode(name)) + 4 * tarfile.BLOCKSIZE


def _last_groups(mount: Path) -> list[list[str]]:
    with suppress(OSError, ValueError, TypeError):
        return [list(map(str, group)) for group in json.loads((mount / _GROUPS).read_bytes())]
    return []


def _grouped(sizes: dict[str, int], last: list[list[str]]) -> list[list[str]]:
    """Divide the files into archives. Large archives of the last export keep their files."""
    room, loose = PART_BYTES - 2 * tarfile.RECORDSIZE, dict(sizes)
    enough = min(room // 2, max(room // 16, sum(sizes.values()) // _MOST_ARCHIVES))
    groups = []
    for old in last:
        if enough <= sum(loose.get(name, 0) for name in old) <= room:
            groups.append([name for name in old if loose.pop(name, 0)])
    for is_small in (False, True):
        used = room
        for name in sorted(name for name in loose if (loose[name] < _SMALL_BYTES) == is_small):
            if (used := used + loose[name]) > room:
                groups.append([])
                used = loose[name]
            groups[-1].append(name)
    return _grouped(sizes, []) if last and len(groups) > _MOST_LAYERS else groups


class _PartWriter(io.RawIOBase):
    """Cuts a stream into parts, each named by its content."""

    def __init__(self, folder: Path) -> None:
        self.digests: list[str] = []
        self._draft = folder / "draft"
        self._begin()

    def _begin(self) -> None:
        self._file, self._digest = self._draft.open("wb"), hashlib.sha256()

    def write(self, data: Any) -> int:
        if self._file.tell() + len(data) > PART_BYTES:
            self.end_part()
            self._begin()
        self._digest.update(data)
        return self._file.write(data)

    def end_part(self) -> None:
        self._file.close()
        self.digests.append(self._digest.hexdigest())
        self._draft.replace(self._draft.with_name(part_name(self.digests[-1])))


def _write_archive(mount: Path, files: dict[str, os.stat_result], folder: Path) -> list[str]:
    """Write an archive, and return each part's SHA-256. Only a huge file needs several parts."""
    writer = _PartWriter(folder)
    with tarfile.open(fileobj=writer, mode="w|") as archive:
        for name, status in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = status.st_size, _mode(status.st_mode)
            with (mount / name).open("rb") as file:
                archive.addfile(member, file)
    writer.end_part()
    return writer.digests


def _mode(mode: int) -> int:
    return mode & 0o755 | 0o600


def unpack(folder: Path, mount: Path, *, shard: str | None = None) -> int:
    """Add the files that the mount lacks, and return their number.

    The files of a shard, or of a build that ran out of time, replace those in the mount, because
    their ccache manifests list more objects. Each such export is applied only once, so that it
    cannot overwrite a manifest that has grown since.
    """
    draft = mount / _DRAFT
    remove(draft)
    try:
        absorbed = mount / NOTES / f"{ABSORBED}{shard or UNFINISHED}"
        digest = file_digest(folder / INDEX).hex()
        is_new = not (absorbed.exists() and absorbed.read_text() == digest)
        if shard and not is_new:
            return 0
        replaces = bool(shard) or (is_new and is_unfinished(folder))
        extraction = _Extraction(mount, draft, is_shard=bool(shard), replaces=replaces)
        groups = [extraction.read(folder, parts) for parts in _verified(folder)]
        for name in sorted(extraction.new):
            (mount / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).rename(mount / name)
        if replaces:
            absorbed.parent.mkdir(exist_ok=True)
            absorbed.write_text(digest)
        if not shard:
            # The next export from here then has the same parts, which the registry already holds.
            (mount / _GROUPS).write_text(json.dumps(groups))
    except (OSError, ValueError, KeyError, TypeError, tarfile.TarError) as error:
        raise StepError(f"it is damaged: {error}") from error
    finally:
        remove(draft)
    return sum(not name.startswith(f"{NOTES}/") for name in extraction.new)


def _verified(folder: Path) -> list[list[Part]]:
    version, archives = read_index(folder)
    if version > FORMAT:
        raise StepError(f"it has format {version}, which needs a newer vbuild")
    parts = [part for archive in archives for part in archive]
    if sum((folder / part.name).stat().st_size for part in parts) > MAX_GIB * 2**30:
        raise StepError(f"it is over the limit of {MAX_GIB} GiB")
    if any(part.sha256 != file_digest(folder / part.name).hex() for part in parts):
        raise ValueError("its checksum does not match")
    return archives


class _PartReader(io.RawIOBase):
    """Reads files as one stream."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._blocks = self._read(paths)
        self._rest = memoryview(b"")

    @staticmethod
    def _read(paths: Sequence[Path]) -> Iterator[bytes]:
        for path in paths:
            with path.open("rb") as file:
                while block := file.read(2**20):
                    yield block

    def read(self, size: int = -1) -> bytes:
        rest = self._rest or memoryview(next(self._blocks, b""))
        self._rest = rest[size:]
        return bytes(rest[:size])


class _Extraction:
    def __init__(self, mount: Path, draft: Path, *, is_shard: bool, replaces: bool) -> None:
        self._mount, self._draft, self._is_shard, self._replaces = mount, draft, is_shard, replaces
        self._count = self._bytes = 0
        self.new: set[str] = set()
        """The files to move from the draft folder into the mount."""

    def read(self, folder: Path, parts: Sequence[Part]) -> list[str]:
        """Extract the wanted files of one archive, and return the names of all its files."""
        names = []
        stream = _PartReader([folder / part.name for part in parts])
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            for member in iter(archive.next, None):
                archive.members.clear()  # type: ignore[attr-defined]
                names.append(name := self._checked(member))
                if not self._is_wanted(name):
                    continue
                (path := self._draft / name).parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(archive.extractfile(member) or io.BytesIO(), file)
                path.chmod(_mode(member.mode))
                self.new.add(name)
        return names

    def _is_wanted(self, name: str) -> bool:
        if name.startswith(f"{NOTES}/"):
            is_own = name == f"{NOTES}/{ABSORBED}{UNFINISHED}"
            return name.startswith(f"{NOTES}/{TIMES_LOG}") or not (self._is_shard or is_own)
        return name != _GROUPS and (self._replaces or not os.path.lexists(self._mount / name))

    def _checked(self, member: tarfile.TarInfo) -> str:
        name = PurePosixPath(member.name)
        if not member.isreg() or name.is_absolute() or ".." in name.parts:
            raise ValueError(f"{member.name} is not a plain file inside the archive")
        self._count, self._bytes = self._count + 1, self._bytes + member.size
        if self._bytes > MAX_GIB * 2**30 or self._count > MAX_MEMBERS:
            raise StepError(f"it is over the limit of {MAX_GIB} GiB or {MAX_MEMBERS} files")
        if any((self._mount / parent).is_symlink() for parent in name.parents):
            raise ValueError(f"{member.name} would be written through a symbolic link")
        return str(name)


def export_cache() -> None:
    pack(_MOUNT, OUT, unfinished=TransferSettings.load().is_unfinished)


def import_cache() -> None:
    settings = TransferSettings.load()
    tool, shard = settings.tool, settings.shard
    if count := unpack(Path("/exported"), _MOUNT, shard=shard):
        origin = f" from shard {shard.rpartition('-')[2]}" if shard else ""
        send(Note(f"imported {count} files of {tool}{origin}"))
