"""Unpack an archive of sources, inside its folder and within limits.

tarfile's own filters are missing from older Pythons, and have had holes. Here no link exists until
every file is written, so nothing can be written through one.
"""

import calendar
import gzip
import lzma
import os
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from vbuild.common.protocol.files import EXECUTABLE, LINK, PLAIN, write_entry
from vbuild.common.sources import SourceError

_MIB = 2**20
_MOST_FILES, _MOST_BYTES = 500_000, 8192 * _MIB
# A small archive may unpack to the first, and a larger one to that many times its own size.
_ALWAYS_ALLOWED, _MOST_RATIO = 256 * _MIB, 100
_LONGEST_LINK, _LATEST_TIME = 4096, 2**32
_DISTRUST = "Check that this is the archive that you meant."


class _Member(NamedTuple):
    name: str
    mode: int
    size: int
    time: float
    content: IO[bytes] | None
    """None for a folder, a device and the like."""


def unpack(archive: Path, folder: Path) -> Path:
    """Return the top of the sources: `folder`, or the one folder in it."""
    limit = min(_MOST_BYTES, max(_ALWAYS_ALLOWED, _MOST_RATIO * archive.stat().st_size))
    total, links = 0, dict[str, str]()
    folder.mkdir()
    try:
        members = _of_tar(archive) if tarfile.is_tarfile(archive) else _of_zip(archive)
        for count, member in enumerate(members, 1):
            path, total = PurePosixPath(member.name), total + member.size
            if count > _MOST_FILES or total > limit:
                limits = f"{limit // _MIB} MiB or {_MOST_FILES} files"
                raise SourceError(f"the archive unpacks to more than {limits}", _DISTRUST)
            if path.is_absolute() or ".." in path.parts:
                raise SourceError(f"the archive has {member.name!r}, outside its folder", _DISTRUST)
            # git would obey a repository's configuration, which can name programs to run.
            if not (member.content and path.parts) or ".git" in map(str.lower, path.parts):
                continue
            if member.mode == LINK:
                links[str(path)] = os.fsdecode(member.content.read(_LONGEST_LINK))
            else:
                write_entry(folder, str(path), member.mode, member.content)
                os.utime(folder / path, (0, min(max(member.time, 0), _LATEST_TIME)))
    except (
        tarfile.TarError,
        zipfile.BadZipFile,
        EOFError,
        KeyError,
        zlib.error,
        gzip.BadGzipFile,
        lzma.LZMAError,
        RuntimeError,
    ) as error:
        hint = (
            "It must be a .tar.gz, .tar.bz2, .tar.xz or .zip. A repository's URL starts with git+."
        )
        raise SourceError(f"what was downloaded cannot be unpacked: {error}", hint) from error
    for name, target in links.items():
        write_entry(folder, name, LINK, os.fsencode(target))
        os.utime(folder / name, (0, 0), follow_symlinks=False)
    inner = list(folder.iterdir())
    top = (
        inner[0] if len(inner) == 1 and inner[0].is_dir() and not inner[0].is_symlink() else folder
    )
    for name, target in links.items():
        if not Path(os.path.realpath(folder / name)).is_relative_to(top.resolve()):
            raise SourceError(f"the archive's {name!r} links outside it, to {target!r}", _DISTRUST)
    return top


def _mode(bits: int) -> int:
    return EXECUTABLE if bits & stat.S_IXUSR else PLAIN


def _of_tar(archive: Path) -> Iterator[_Member]:
    with tarfile.open(archive) as content:
        for one in content:
            if one.issym():
                yield _Member(one.name, LINK, 0, 0, BytesIO(os.fsencode(one.linkname)))
            else:
                # A hard link becomes a copy.
                size = content.getmember(one.linkname).size if one.islnk() else one.size
                file = content.extractfile(one) if one.isfile() or one.islnk() else None
                yield _Member(one.name, _mode(one.mode), size, one.mtime, file)
        # The checksum comes after the padding.
        content.fileobj.read(_MIB)


def _of_zip(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as content:
        for one in content.infolist():
            bits = one.external_attr >> 16
            mode = LINK if stat.S_ISLNK(bits) else _mode(bits)
            year, month, *rest = one.date_time
            time = calendar.timegm((year, min(max(month, 1), 12), *rest))
            with content.open(one) as file:
                yield _Member(
                    one.filename, mode, one.file_size, time, None if one.is_dir() else file
                )
