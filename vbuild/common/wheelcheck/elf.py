"""What the checks and the repair need to know about one binary."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from elftools.elf.elffile import ELFFile

from vbuild.common.wheelcheck import fatbin

_ARCHS = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64", "EM_386": "i686", "EM_S390": "s390x"}
_ARCHS |= {"EM_PPC64": "ppc64le", "EM_ARM": "armv7l", "EM_RISCV": "riscv64"}
_LONGEST_PADDING = 2**16
_PF_X, _STB_WEAK, _VER_FLG_WEAK, _DF_1_PIE = 1, 2, 2, 0x8000000


class Symbol(NamedTuple):
    name: str
    version: str
    is_defined: bool
    is_weak: bool


@dataclass
class Binary:
    path: Path
    arch: str | None = None
    """None for a file that the loader never loads, such as an object file or a cubin."""
    is_program: bool = False
    soname: str = ""
    needed: list[str] = field(default_factory=list)
    rpaths: list[str] = field(default_factory=list)
    uses_runpath: bool = False
    versions: list[tuple[str, str]] = field(default_factory=list)
    """A (library, version) pair for each symbol version that it needs."""
    device_code: list[fatbin.Entry] = field(default_factory=list)
    unread_device_code: list[str] = field(default_factory=list)
    sections: set[str] = field(default_factory=set)
    wants_executable_stack: bool = False
    payload_size: int = 0
    """The bytes after the end of the ELF data, where self-unpacking programs keep their files."""

    @cached_property
    def symbols(self) -> list[Symbol]:
        """Its dynamic symbols. The file must still exist."""
        with self.path.open("rb") as file:
            return list(_dynamic_symbols(ELFFile(file)))

    @property
    def imports(self) -> list[Symbol]:
        """The symbols that it cannot load without. A weak one may stay unresolved."""
        return [symbol for symbol in self.symbols if not (symbol.is_defined or symbol.is_weak)]


def read_binary(path: Path) -> Binary:
    """Raises ValueError for a damaged file."""
    with path.open("rb") as file:
        try:
            return _read(path, ELFFile(file))
        # On damaged input pyelftools raises nearly anything.
        except Exception as error:
            raise ValueError(f"not a valid ELF file ({error})") from error


def _read(path: Path, elf: Any) -> Binary:
    binary = Binary(path)
    if elf["e_machine"] == "EM_CUDA":
        notes = elf.get_section_by_name(".note.nv.tkinfo")
        header = elf["e_ident"]["EI_ABIVERSION"], elf["e_flags"]
        gpu = fatbin.read_cubin(*header, notes.data() if notes else b"")
        binary.device_code = [fatbin.Entry(gpu, 0, path.stat().st_size)]
        return binary
    if elf["e_type"] in ("ET_DYN", "ET_EXEC"):
        binary.arch = _ARCHS.get(elf["e_machine"])
    ends = [elf["e_shoff"] + elf.num_sections() * elf["e_shentsize"]]
    for section in elf.iter_sections():
        binary.sections.add(section.name)
        if section["sh_type"] != "SHT_NOBITS":
            ends.append(section["sh_offset"] + section["sh_size"])
        if section.name in (".nv_fatbin", "__nv_relfatbin"):
            place = section["sh_offset"], section["sh_size"]
            is_input = section.name != ".nv_fatbin" and elf.has_section(".nv_fatbin")
            binary.device_code += (
                entry._replace(is_link_input=is_input and not entry.gpu.ptx)
                for entry in fatbin.read_fatbins(elf.stream, *place, binary.unread_device_code)
            )
        elif section["sh_type"] == "SHT_GNU_verneed":
            for library, versions in section.iter_versions():
                strong = (v for v in versions if not v["vna_flags"] & _VER_FLG_WEAK)
                binary.versions += [(library.name, version.name) for version in strong]
    segments = list(elf.iter_segments())
    ends += [segment["p_offset"] + segment["p_filesz"] for segment in segments]
    binary.payload_size = _payload_size(elf.stream, max(ends), path.stat().st_size)
    _read_segments(binary, segments)
    binary.is_program |= elf["e_type"] == "ET_EXEC"
    return binary


def _payload_size(file: BinaryIO, end: int, size: int) -> int:
    """Count the bytes after the ELF data, ignoring the zero padding of tools such as patchelf."""
    if end >= size:
        return 0
    file.seek(end)
    is_padding = size - end <= _LONGEST_PADDING and not file.read().strip(b"\0")
    return 0 if is_padding else size - end


def _read_segments(binary: Binary, segments: list[Any]) -> None:
    stack = [segment["p_flags"] for segment in segments if segment["p_type"] == "PT_GNU_STACK"]
    # Without that segment, x86's loader assumes that the stack must be executable.
    on_x86 = binary.arch in ("x86_64", "i686")
    binary.wants_executable_stack = bool(stack[0] & _PF_X) if stack else on_x86
    is_library = ".so" in binary.path.suffixes
    for segment in segments:
        binary.is_program |= segment["p_type"] == "PT_INTERP" and not is_library
        for tag in segment.iter_tags() if segment["p_type"] == "PT_DYNAMIC" else ():
            if tag["d_tag"] == "DT_NEEDED":
                binary.needed.append(tag.needed)
            elif tag["d_tag"] == "DT_SONAME":
                binary.soname = tag.soname
            elif tag["d_tag"] == "DT_FLAGS_1":
                # A static program has no interpreter.
                binary.is_program |= bool(tag["d_val"] & _DF_1_PIE) and not is_library
            elif tag["d_tag"] in ("DT_RPATH", "DT_RUNPATH"):
                binary.uses_runpath = tag["d_tag"] == "DT_RUNPATH"
                paths = tag.runpath if binary.uses_runpath else tag.rpath
                binary.rpaths += paths.split(":") if paths else []


def _dynamic_symbols(elf: Any) -> Iterator[Symbol]:
    """Parse the symbols with `struct`, because pyelftools takes seconds on a large library."""
    table = next(elf.iter_sections("SHT_DYNSYM"), None)
    if table is None:
        return
    order = "<" if elf.little_endian else ">"
    # The name's offset, the binding and type, and the section's index.
    entry = struct.Struct(order + ("IBxH16x" if elf.elfclass == 64 else "I8xBxH"))
    names, data = elf.get_section(table["sh_link"]).data(), table.data()
    version_names = {
        version["vna_other"]: version.name
        for section in elf.iter_sections("SHT_GNU_verneed")
        for _, versions in section.iter_versions()
        for version in versions
    }
    indexes = next(elf.iter_sections("SHT_GNU_versym"), None)
    numbers = indexes.data() if indexes else b""
    rows = entry.iter_unpack(data[: len(data) - len(data) % entry.size])
    for at, (offset, info, section_index) in enumerate(rows):
        if name := names[offset : names.find(b"\0", offset)].decode(errors="replace"):
            number = int.from_bytes(
                numbers[at * 2 : at * 2 + 2], "little" if order == "<" else "big"
            )
            version = version_names.get(number & 0x7FFF, "")
            yield Symbol(name, version, bool(section_index), info >> 4 == _STB_WEAK)
