"""Which GPUs a piece of device code is for, read without the CUDA toolkit.

NVIDIA does not document the format. The tests compare the results with cuobjdump's.
"""

import re
import struct
from collections.abc import Collection, Iterator
from typing import BinaryIO

from vbuild.common.protocol.gpu import GpuArch

_MAGIC = 0xBA55ED50
# Magic, version, the header's size, and the size of the entries that follow.
_CONTAINER = struct.Struct("<IHHQ")
# Kind, the header's size, the payload's size, the architecture, and flags.
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")
_PTX, _CUBIN = 1, 2
_SUFFIXES = {"a": 1 << 20, "f": 1 << 21}


def read_fatbins(file: BinaryIO, start: int, size: int) -> set[GpuArch]:
    """Return the architectures in consecutive fatbins, stopping at the first damaged one.

    A result with `ptx` set is PTX, and any other is a cubin.
    """
    found: set[GpuArch] = set()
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
            break
        found.update(_entries(file, offset + header, min(offset + header + length, end)))
        offset += header + length
        offset += (start - offset) % 8
    return found


def _entries(file: BinaryIO, offset: int, end: int) -> Iterator[GpuArch]:
    while offset + _ENTRY.size <= end:
        file.seek(offset)
        kind, header, length, number, flags = _ENTRY.unpack(file.read(_ENTRY.size))
        if header < _ENTRY.size or offset + header + length > end:
            return
        if kind in (_PTX, _CUBIN):
            suffix = next((letter for letter, bit in _SUFFIXES.items() if flags & bit), "")
            yield GpuArch(number // 10, number % 10, suffix, ptx=kind == _PTX)
        offset += header + length


def read_cubin(abi_version: int, flags: int, notes: bytes) -> GpuArch:
    """A cubin's GPU, from its ELF header and the note that records the options of ptxas.

    CUDA 12 marks the suffix `a` in the header. An `f`, and CUDA 13's `a`, are only in the note.
    """
    number, is_specific = (flags >> 8, flags & 0x8) if abi_version >= 8 else (flags, flags & 0x800)
    noted = re.search(rb"-arch[ =]sm_%d([af])\b" % (number & 0xFF), notes)
    suffix = "a" if is_specific else noted[1].decode() if noted else ""
    return GpuArch(*divmod(number & 0xFF, 10), suffix)


def read_ptx(head: bytes) -> set[GpuArch]:
    found = re.search(rb"^\.target\s+sm_([1-9]\d?)(\d)([af]?)\b", head, re.MULTILINE)
    return {GpuArch(int(found[1]), int(found[2]), found[3].decode(), ptx=True)} if found else set()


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
