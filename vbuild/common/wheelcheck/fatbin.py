"""Which GPUs a piece of device code is for, read without the CUDA toolkit.

NVIDIA does not document the format. The tests compare the results with cuobjdump's.
"""

import re
import struct
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from vbuild.common.protocol.gpu import GpuArch

LOOSE_SUFFIXES = (".fatbin", ".ptx")
_MAGIC = 0xBA55ED50
# Magic, version, the header's size, and the size of the entries that follow.
_CONTAINER = struct.Struct("<IHHQ")
# Kind, the header's size, the payload's size, that without padding if it is compressed, the
# architecture, flags, and the size when it is decompressed.
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_PTX, _CUBIN, _LTO = 1, 2, 8
_SUFFIXES = {"a": 1 << 20, "f": 1 << 21}
_CODECS = {"lz4": 1 << 13, "zstd": 1 << 15}


class Entry(NamedTuple):
    """A cubin or, if `gpu.ptx` is set, a PTX text. It takes `length` bytes at `offset`."""

    gpu: GpuArch
    offset: int
    length: int
    codec: str = ""
    plain_length: int = 0
    """Its length when it is decompressed."""
    is_link_input: bool = False
    """With `-rdc`, a binary keeps the cubins that were linked, besides the result."""


def read_fatbins(file: BinaryIO, start: int, size: int, unread: list[str]) -> Iterator[Entry]:
    """Yield the entries of consecutive fatbins. What must be left out is named in `unread`."""
    offset, end = start, min(start + size, file.seek(0, 2))
    while offset + _CONTAINER.size <= end:
        file.seek(offset)
        magic, _, header, length = _CONTAINER.unpack(file.read(_CONTAINER.size))
        if magic == 0:
            padding = file.read(2**16)
            offset += 8 + (
                0 if header or length else (len(padding) - len(padding.lstrip(b"\0"))) // 8 * 8
            )
            continue
        if magic != _MAGIC or header < _CONTAINER.size:
            unread.append(f"a damaged fatbin at {offset:#x}")
            break
        if offset + header + length > end:
            unread.append(f"a fatbin at {offset:#x} that is cut short")
        yield from _entries(file, offset + header, min(offset + header + length, end), unread)
        offset += header + length
        offset += (start - offset) % 8


def _entries(file: BinaryIO, offset: int, end: int, unread: list[str]) -> Iterator[Entry]:
    while offset + _ENTRY.size <= end:
        file.seek(offset)
        kind, header, length, packed, number, flags, plain = _ENTRY.unpack(file.read(_ENTRY.size))
        if header < _ENTRY.size or offset + header + length > end:
            unread.append(f"a damaged fatbin entry at {offset:#x}")
            return
        if kind == _LTO:
            unread.append("code for link-time optimisation")
        if kind in (_PTX, _CUBIN):
            suffix = next((letter for letter, bit in _SUFFIXES.items() if flags & bit), "")
            codec = next((name for name, bit in _CODECS.items() if flags & bit), "")
            gpu = GpuArch(number // 10, number % 10, suffix, ptx=kind == _PTX)
            yield Entry(
                gpu, offset + header, min(packed, length) if codec else length, codec, plain
            )
        offset += header + length


def read_cubin(abi_version: int, flags: int, notes: bytes) -> GpuArch:
    """A cubin's GPU, from its ELF header and the note that records the options of ptxas.

    CUDA 12 marks the suffix `a` in the header. An `f`, and CUDA 13's `a`, are only in the note.
    """
    number, is_specific = (flags >> 8, flags & 0x8) if abi_version >= 8 else (flags, flags & 0x800)
    noted = re.search(rb"-arch[ =]sm_%d([af])\b" % (number & 0xFF), notes)
    suffix = "a" if is_specific else noted[1].decode() if noted else ""
    return GpuArch(*divmod(number & 0xFF, 10), suffix)


def read_ptx(head: bytes) -> GpuArch | None:
    found = re.search(rb"^\.target\s+sm_([1-9]\d?)(\d)([af]?)\b", head, re.MULTILINE)
    return GpuArch(int(found[1]), int(found[2]), found[3].decode(), ptx=True) if found else None


def name_of(code: GpuArch) -> str:
    return f"{'compute' if code.ptx else 'sm'}_{code.code}"


def covers(found: Collection[GpuArch], wanted: GpuArch) -> bool:
    """Whether there is a cubin that runs on the wanted GPU, and PTX too if that was asked for."""
    return any(_runs_on(code, wanted) for code in found if not code.ptx) and (
        not wanted.ptx
        or any(
            code.ptx and code[:2] <= wanted[:2] and code.suffix in ("", wanted.suffix)
            for code in found
        )
    )


def _runs_on(code: GpuArch, wanted: GpuArch) -> bool:
    if code.major != wanted.major or (wanted.suffix and code.suffix != wanted.suffix):
        return False
    return code.minor == wanted.minor if code.suffix == "a" else code.minor <= wanted.minor


def read_loose_file(path: Path, unread: list[str]) -> list[Entry]:
    """Return the device code in a file that is not an ELF file."""
    if path.suffix not in LOOSE_SUFFIXES:
        return []
    with path.open("rb") as file:
        gpu, size = read_ptx(file.read(4096)), path.stat().st_size
        return [Entry(gpu, 0, size)] if gpu else list(read_fatbins(file, 0, size, unread))
