"""Store a wheel without the large members that the store holds already.

Each Python edit gives a new wheel with the same modules. Such a blob is a line of JSON, with the
offset, size and digest of each member that is left out, and then the rest of the wheel.
"""

import base64
import csv
import json
import shutil
import struct
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from vbuild.common.protocol.files import content_id

SUFFIX = ".parts"
_LARGE, _BLOCK = 2**20, 2**20
Member = tuple[int, int, str]


def large_members(wheel: str) -> list[Member]:
    """List those that are not compressed. The digests are RECORD's, so a reader must check them."""
    found = []
    with (
        suppress(zipfile.BadZipFile, ValueError, KeyError, csv.Error),
        zipfile.ZipFile(wheel) as zipped,
    ):
        (record,) = (name for name in zipped.namelist() if name.endswith(".dist-info/RECORD"))
        hashes = dict(row[:2] for row in csv.reader(zipped.read(record).decode().splitlines()))
        for member in zipped.infolist():
            if member.file_size >= _LARGE and member.compress_type == zipfile.ZIP_STORED:
                assert zipped.fp
                # The local header has 30 bytes, and ends with the lengths of two more fields.
                zipped.fp.seek(member.header_offset + 26)
                start = member.header_offset + 30 + sum(struct.unpack("<HH", zipped.fp.read(4)))
                sha256 = base64.urlsafe_b64decode(hashes[member.filename].partition("=")[2] + "==")
                found.append((start, member.file_size, content_id(sha256)))
    return sorted(found)


def split(wheel: str, members: list[Member], blob: Path) -> None:
    with open(wheel, "rb") as source, blob.open("wb") as sink:
        sink.write(json.dumps(members).encode() + b"\n")
        for start, size, _ in members:
            _copy(source, sink, start - source.tell())
            source.seek(start + size)
        shutil.copyfileobj(source, sink)


def join(blob: Path, blob_of: Callable[[str], Path], wheel: Path) -> None:
    with blob.open("rb") as source, wheel.open("wb") as sink:
        for start, size, digest in json.loads(source.readline()):
            _copy(source, sink, start - sink.tell())
            with blob_of(digest).open("rb") as member:
                _copy(member, sink, size)
        shutil.copyfileobj(source, sink)


def _copy(source: IO[bytes], sink: IO[bytes], size: int) -> None:
    while size > 0 and (block := source.read(min(size, _BLOCK))):
        size -= sink.write(block)
