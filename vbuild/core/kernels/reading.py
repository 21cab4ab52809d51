"""Find the kernels in one cubin or PTX text, and give them readable names."""

import re
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import lz4.block
import zstandard

from vbuild.common.wheelcheck.fatbin import Entry

if sys.version_info >= (3, 11):
    from pycxxfilt import itanium_demangle
else:
    itanium_demangle = str

LARGEST_ENTRY = 2**30
# The section headers' offset and count; a section's type, offset, size and link; and a symbol's
# name, other bits and section.
_HEADER, _SECTION, _SYMBOL = map(struct.Struct, ("<40xQ12xH", "<4xI16xQQI20x", "<IxBH16x"))
_SHT_SYMTAB, _SHT_SYMTAB_SHNDX, _STO_CUDA_ENTRY, _SHN_XINDEX = 2, 18, 0x10, 0xFFFF
_PTX_FUNCTION = re.compile(rb"\n(?:\.(?:visible|weak|extern) +)*\.(?:entry\s+([\w$]+)|func\b)")
# With relocatable device code, a static kernel's name starts with this many characters of an id.
_STATIC = re.compile(r"__nv_static_(\d+)_")
# CUB, Thrust and libcu++ put their version and the build's GPUs into a namespace.
_VERSIONED = re.compile(r"\b(?:CUB|THRUST|_V)_\d+(?:_SM)?_[\d_]*(?:NS)?::")


def read_entry(file: BinaryIO, entry: Entry) -> bytes:
    """Return the decompressed code. Raise ValueError if it is damaged."""
    if max(entry.length, entry.plain_length if entry.codec else 0) > LARGEST_ENTRY:
        raise ValueError(f"it is over the limit of {LARGEST_ENTRY // 2**30} GiB")
    file.seek(entry.offset)
    data = file.read(entry.length)
    try:
        if entry.codec == "zstd":
            return zstandard.ZstdDecompressor().stream_reader(data).read(entry.plain_length)
        return bytes(lz4.block.decompress(data, entry.plain_length)) if entry.codec else data
    except (zstandard.ZstdError, lz4.block.LZ4BlockError) as error:
        raise ValueError(str(error)) from error


def kernels_in(data: bytes, *, is_ptx: bool) -> list[tuple[str, memoryview]]:
    """Return each kernel's symbol and code. Raise ValueError if the data is damaged."""
    try:
        found = _in_ptx(data) if is_ptx else _in_cubin(data)
        return [
            (name.decode(errors="replace"), memoryview(data)[at:end]) for name, at, end in found
        ]
    except (struct.error, IndexError, OverflowError) as error:
        raise ValueError("it is not a valid cubin") from error


def _in_ptx(text: bytes) -> Iterator[tuple[bytes, int, int]]:
    starts = list(_PTX_FUNCTION.finditer(text))
    ends = [*(start.start() for start in starts[1:]), len(text)]
    for start, end in zip(starts, ends, strict=False):
        # One with no body only declares a kernel of another file.
        if start[1] and text.find(b"{", start.end(), end) > 0:
            yield start[1], start.start(), end


def _in_cubin(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Parse it with `struct`, because pyelftools takes minutes for a large wheel's cubins."""
    if not data.startswith(b"\x7fELF\x02"):
        raise ValueError("it is not a valid cubin")
    first, count = _HEADER.unpack_from(data)
    # ELF keeps a count or a section's number elsewhere if it does not fit in 16 bits.
    count = count or _SECTION.unpack_from(data, first)[2]
    sections = list(_SECTION.iter_unpack(data[first : first + count * _SECTION.size]))
    long_numbers = next((at for kind, at, *_ in sections if kind == _SHT_SYMTAB_SHNDX), 0)
    for _, at, size, link in [own for own in sections if own[0] == _SHT_SYMTAB][:1]:
        for index, (name, other, number) in enumerate(_SYMBOL.iter_unpack(data[at : at + size])):
            if other & _STO_CUDA_ENTRY and number:
                if number == _SHN_XINDEX:
                    (number,) = struct.unpack_from("<I", data, long_numbers + 4 * index)
                name += sections[link][1]
                _, start, length, _ = sections[number]
                yield data[name : data.index(b"\0", name)], start, start + length


def readable_name(symbol: str) -> str:
    """Demangle a symbol, and leave out the parts that differ between builds of one kernel."""
    if static := _STATIC.match(symbol):
        symbol = symbol[static.end() + int(static[1][:9]) + 1 :] or symbol
    with suppress(ValueError):
        symbol = (symbol.startswith("_Z") and itanium_demangle(symbol)) or symbol
    return _VERSIONED.sub("", symbol).removeprefix("void ")
