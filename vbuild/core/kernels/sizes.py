"""Divide a wheel's bytes among its members, their GPUs and their kernels.

`zipped` is always a count of bytes of the wheel file, which is what PyPI and GitHub limit.
"""

import bisect
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple

import zstandard

from vbuild.common.protocol.gpu import GpuArch
from vbuild.common.wheelcheck import WheelError, archive, fatbin
from vbuild.common.wheelcheck.elf import Binary, read_binary
from vbuild.core.kernels.reading import kernels_in, read_entry, readable_name

# The lengths of the name and of the extra field, which come before a member's data.
_LOCAL_HEADER = struct.Struct("<26xHH")
_MOST_MARKS, _SAMPLES = 20_000, 40
# nvcc's --compress-mode=size is zstd at level 19. That is slow, so larger code gets a lower level.
_LEVEL, _LOWER_LEVEL, _SMALL_CODE = 19, 9, 2**20


class Copy(NamedTuple):
    """A kernel's code for one GPU. Each object file that has the kernel adds one."""

    module: str
    gpu: GpuArch
    size: int
    """The bytes of its machine code or PTX, when decompressed. A linker's input has none."""
    zipped: float
    """Its share of its cubin or PTX text, by `size`."""
    checksum: int


@dataclass
class Module:
    size: int
    zipped: int
    by_gpu: Counter[GpuArch] = field(default_factory=Counter)
    """The zipped bytes of its device code."""


@dataclass
class WheelSizes:
    zipped: int
    modules: dict[str, Module] = field(default_factory=dict)
    """The binaries and the files of device code, largest first."""
    kernels: dict[str, list[Copy]] = field(default_factory=dict)
    """By readable name, largest first."""
    compressible: float = 0
    """An estimate of the zipped bytes that nvcc's best compression would save."""
    unreadable: list[str] = field(default_factory=list)
    """A message for each piece of device code whose kernels are missing here."""

    @property
    def by_gpu(self) -> Counter[GpuArch]:
        return sum((module.by_gpu for module in self.modules.values()), Counter())


def zipped_size(copies: list[Copy]) -> float:
    return sum(copy.zipped for copy in copies)


def measure_wheel(wheel: Path, *, tries_compression: bool = False) -> WheelSizes:
    """Raise WheelError if the file is not a valid zip archive."""
    reader = _Reader(wheel.stat().st_size, tries_compression)
    try:
        with zipfile.ZipFile(wheel) as zipped, tempfile.TemporaryDirectory() as scratch:
            archive.check_members(members := zipped.infolist())
            for member in sorted(members, key=lambda member: -member.compress_size):
                suffix = PurePosixPath(member.filename).suffix
                with zipped.open(member) as content:
                    is_elf = content.read(4) == b"\x7fELF"
                if is_elf or suffix in fatbin.LOOSE_SUFFIXES:
                    path = Path(scratch, "member" if is_elf else f"member{suffix}")
                    reader.add(member, path, _extract(zipped, member, path), is_elf=is_elf)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise WheelError(f"not a valid zip archive: {error}") from error
    return reader.finish()


def _extract(zipped: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> Callable[[int], int]:
    """Write a member, and return a function from an offset in it to the zipped bytes before that.

    Host code zips to a third and compressed cubins not at all, so no one ratio would do.
    """
    offsets, counts = [0], [0]
    with path.open("wb") as copy, Path(str(zipped.filename)).open("rb") as raw:
        if member.compress_type == zipfile.ZIP_DEFLATED:
            raw.seek(member.header_offset)
            raw.seek(sum(_LOCAL_HEADER.unpack(raw.read(_LOCAL_HEADER.size))), 1)
            stream, step = zlib.decompressobj(-15), 256 + member.compress_size // _MOST_MARKS
            for count in range(step, member.compress_size + step, step):
                if copy.tell() < member.file_size:
                    copy.write(stream.decompress(raw.read(step), member.file_size - copy.tell()))
                    offsets.append(copy.tell())
                    counts.append(min(count, member.compress_size))
        else:
            with zipped.open(member) as content:
                shutil.copyfileobj(content, copy)
    offsets.append(member.file_size + 1)
    counts.append(member.compress_size)

    def zipped_before(offset: int) -> int:
        at = bisect.bisect_right(offsets, offset) - 1
        share = (offset - offsets[at]) / (offsets[at + 1] - offsets[at])
        return round(counts[at] + share * (counts[at + 1] - counts[at]))

    return zipped_before


class _Reader:
    def __init__(self, wheel_size: int, tries_compression: bool) -> None:
        self._sizes = WheelSizes(wheel_size)
        self._by_symbol: dict[str, list[Copy]] = {}
        self._between_samples = wheel_size / _SAMPLES if tries_compression else float("inf")
        self._since_sample = wheel_size / _SAMPLES / 2

    def add(
        self, member: zipfile.ZipInfo, path: Path, before: Callable[[int], int], *, is_elf: bool
    ) -> None:
        name, sizes = member.filename, self._sizes
        module = sizes.modules[name] = Module(member.file_size, member.compress_size)
        try:
            binary = read_binary(path) if is_elf else Binary(path)
        except ValueError as error:
            sizes.unreadable.append(f"{name} is {error}")
            return
        entries = binary.device_code or fatbin.read_loose_file(path, binary.unread_device_code)
        sizes.unreadable += (f"{name} has {what}" for what in binary.unread_device_code[:1])
        with path.open("rb") as file:
            for entry in entries:
                zipped = before(entry.offset + entry.length) - before(entry.offset)
                module.by_gpu[entry.gpu] += zipped
                try:
                    self._add_entry(name, file, entry, zipped)
                except ValueError as error:
                    what = f"{fatbin.name_of(entry.gpu)} code at {entry.offset:#x} in {name}"
                    sizes.unreadable.append(f"the {what} cannot be read: {error}")

    def _add_entry(self, module: str, file: BinaryIO, entry: fatbin.Entry, zipped: int) -> None:
        data = read_entry(file, entry)
        kernels = kernels_in(data, is_ptx=entry.gpu.ptx)
        share = zipped / max(1, sum(len(code) for _, code in kernels))
        for symbol, code in kernels:
            size = 0 if entry.is_link_input else len(code)
            # PTX numbers its labels within a file, so two copies differ in their digits.
            same = bytes(code).translate(None, b"0123456789") if entry.gpu.ptx else code
            copy = Copy(module, entry.gpu, size, share * len(code), zlib.crc32(same))
            self._by_symbol.setdefault(symbol, []).append(copy)
        # Compress the code at even intervals of the wheel. Each sample stands for its interval.
        samples, self._since_sample = divmod(self._since_sample + zipped, self._between_samples)
        # A cubin or PTX text that is a file of its own starts at 0, and cannot be compressed.
        if samples and entry.offset:
            level = _LEVEL if len(data) < _SMALL_CODE else _LOWER_LEVEL
            saved = max(0, 1 - len(zstandard.compress(data, level)) / zipped)
            self._sizes.compressible += saved * samples * self._between_samples

    def finish(self) -> WheelSizes:
        kernels: dict[str, list[Copy]] = {}
        for symbol, copies in self._by_symbol.items():
            kernels.setdefault(readable_name(symbol), []).extend(copies)
        self._sizes.kernels = dict(sorted(kernels.items(), key=lambda own: -zipped_size(own[1])))
        return self._sizes
