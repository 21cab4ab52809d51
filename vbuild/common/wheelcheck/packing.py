"""Write a wheel using all cores. Its bytes depend only on its files and the given timestamp."""

import csv
import hashlib
import io
import os
import shutil
import stat
import tempfile
import time
import zipfile
import zlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from vbuild.common.protocol.files import ZIP_EPOCH, walk
from vbuild.common.wheelcheck import archive
from vbuild.common.wheelcheck.results import SMALLEST, Results

# A large file is deflated in pieces of this size, each primed with the end of the previous one.
_PIECE, _HISTORY = 2**20, 2**15
# More threads would only use more memory.
_THREADS = min(os.cpu_count() or 1, 32)


class _Member(NamedTuple):
    size: int
    crc: int
    sha256: bytes


def _measure(path: Path) -> _Member:
    size, crc, digest = 0, 0, hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_PIECE):
            size, crc = size + len(block), zlib.crc32(block, crc)
            digest.update(block)
    return _Member(size, crc, digest.digest())


def _deflate(piece: bytes, history: bytes = b"", *, is_last: bool = True) -> bytes:
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS, zdict=history)
    return deflater.compress(piece) + deflater.flush(
        zlib.Z_FINISH if is_last else zlib.Z_SYNC_FLUSH
    )


def _in_order(jobs: Iterator["Future[bytes]"]) -> Iterator[bytes]:
    """Yield the jobs' results in order, while running at most two for each thread in advance."""
    started: deque[Future[bytes]] = deque()
    for job in jobs:
        started.append(job)
        if len(started) > 2 * _THREADS:
            yield started.popleft().result()
    yield from (job.result() for job in started)


def _deflate_large(path: Path, member: _Member, pool: Executor, results: Results) -> Path:
    def pieces() -> Iterator["Future[bytes]"]:
        history = b""
        with path.open("rb") as file:
            while piece := file.read(_PIECE):
                yield pool.submit(_deflate, piece, history, is_last=file.tell() == member.size)
                history = piece[-_HISTORY:]

    def make(draft: Path) -> None:
        with draft.open("wb") as file:
            file.writelines(_in_order(pieces()))

    return results.get(f"deflate {zlib.ZLIB_RUNTIME_VERSION} {_PIECE} {member.sha256.hex()}", make)


def _measure_once(path: Path, results: Results) -> _Member:
    """A file that is a cached result has been measured by an earlier build."""

    def make(draft: Path) -> None:
        size, crc, sha256 = _measure(path)
        draft.write_text(f"{size} {crc} {sha256.hex()}")

    if not (name := results.name_of(path)):
        return _measure(path)
    size, crc, sha256 = results.get(f"measure {name}", make).read_text().split()
    return _Member(int(size), int(crc), bytes.fromhex(sha256))


def _write_record(folder: Path, pool: Executor, results: Results) -> dict[str, _Member]:
    """Write RECORD, and return every member in the wheel's order."""
    info = archive.dist_info(folder).name
    record = f"{info}/RECORD"
    names = sorted(set(walk(folder)) - {record}, key=lambda name: (name.startswith(info), name))
    measured = pool.map(lambda name: _measure_once(folder / name, results), names)
    members = dict(zip(names, measured, strict=True))
    rows = io.StringIO()
    writer = csv.writer(rows, lineterminator="\n")
    for name, member in members.items():
        writer.writerow((name, archive.as_recorded(member.sha256), member.size))
    writer.writerow((record, "", ""))
    (folder / record).write_bytes(rows.getvalue().encode())
    return {**members, record: _measure(folder / record)}


def pack(
    folder: Path, wheel: Path, epoch: int, *, compress: bool = True, results: Results | None = None
) -> None:
    """Write a wheel with a fresh RECORD."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        ThreadPoolExecutor(_THREADS) as pool,
        zipfile.ZipFile(wheel, "w") as output,
    ):
        results = results or Results(Path(scratch))
        members = _write_record(folder, pool, results)
        paths = (folder / name for name, member in members.items() if member.size < SMALLEST)
        small = _in_order(pool.submit(_deflate, path.read_bytes()) for path in paths)
        for name, member in members.items():
            path, entry = folder / name, zipfile.ZipInfo(name, time.gmtime(epoch)[:6])
            mode = 0o755 if path.stat().st_mode & stat.S_IXUSR else 0o644
            entry.external_attr = (stat.S_IFREG | mode) << 16
            entry.file_size, entry.CRC = member.size, member.crc
            entry.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            if not compress:
                _append(output, entry, path)
            elif member.size < SMALLEST:
                _append(output, entry, next(small))
            else:
                _append(output, entry, _deflate_large(path, member, pool, results))


def _append(output: zipfile.ZipFile, entry: zipfile.ZipInfo, data: bytes | Path) -> None:
    """Append data that is compressed already. zipfile still writes the directory.

    Neither zipfile nor a well-kept library takes such data. Without it, a large module would be
    compressed again in every build, and on one core.
    """
    assert output.fp
    entry.compress_size = len(data) if isinstance(data, bytes) else data.stat().st_size
    entry.header_offset = output.fp.tell()
    output.fp.write(entry.FileHeader())
    with io.BytesIO(data) if isinstance(data, bytes) else data.open("rb") as source:
        shutil.copyfileobj(source, output.fp, _PIECE)
    output.filelist.append(entry)
    output.start_dir = output.fp.tell()


def retag(wheel: Path, platform: str, out: Path) -> Path:
    """Write a copy of a wheel with another platform tag into the folder `out`."""
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        archive.unpack(wheel, Path(scratch))
        copy = out / archive.rename(Path(scratch), wheel.name, "", platform)
        pack(Path(scratch), copy, ZIP_EPOCH)
    return copy
