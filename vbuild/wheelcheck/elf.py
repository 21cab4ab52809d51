"""What the checks need to know about one binary."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

from vbuild.protocol.gpu import GpuArch
from vbuild.wheelcheck import fatbin

MAGIC = b"\x7fELF"

_ARCHS = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64", "EM_386": "i686", "EM_S390": "s390x"}
_ARCHS |= {"EM_PPC64": "ppc64le", "EM_ARM": "armv7l", "EM_RISCV": "riscv64"}


@dataclass
class Binary:
    path: Path
    arch: str | None = None
    """None for what the loader never sees, such as an object file or a cubin."""
    needed: list[str] = field(default_factory=list)
    rpaths: list[str] = field(default_factory=list)
    uses_runpath: bool = False
    versions: list[tuple[str, str]] = field(default_factory=list)
    """Each symbol version that it needs, after the library that should have it."""
    device_code: set[GpuArch] = field(default_factory=set)
    sections: set[str] = field(default_factory=set)

    def imports(self) -> Iterator[tuple[str, str]]:
        """Each undefined symbol with its version. Slow, so only for explaining a failure."""
        with self.path.open("rb") as file:
            elf: Any = ELFFile(file)
            needs = elf.get_section_by_name(".gnu.version_r")
            indexes = elf.get_section_by_name(".gnu.version")
            for number, symbol in enumerate(elf.get_section_by_name(".dynsym").iter_symbols()):
                if symbol.name and symbol["st_shndx"] == "SHN_UNDEF":
                    found = (
                        needs and indexes and needs.get_version(indexes.get_symbol(number)["ndx"])
                    )
                    yield symbol.name, found[1].name if found else ""


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == MAGIC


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
        binary.device_code = {fatbin.read_cubin(elf["e_ident"]["EI_ABIVERSION"], elf["e_flags"])}
        return binary
    if elf["e_type"] in ("ET_DYN", "ET_EXEC"):
        binary.arch = _ARCHS.get(elf["e_machine"])
    for section in elf.iter_sections():
        binary.sections.add(section.name)
        if section.name in (".nv_fatbin", "__nv_relfatbin"):
            place = section["sh_offset"], section["sh_size"]
            binary.device_code |= fatbin.read_fatbins(elf.stream, *place)
        elif section["sh_type"] == "SHT_GNU_verneed":
            for library, versions in section.iter_versions():
                binary.versions += [(library.name, version.name) for version in versions]
    for segment in elf.iter_segments("PT_DYNAMIC"):
        for tag in segment.iter_tags():
            if tag["d_tag"] == "DT_NEEDED":
                binary.needed.append(tag.needed)
            elif tag["d_tag"] in ("DT_RPATH", "DT_RUNPATH"):
                binary.uses_runpath = tag["d_tag"] == "DT_RUNPATH"
                paths = tag.runpath if binary.uses_runpath else tag.rpath
                binary.rpaths += paths.split(":") if paths else []
    return binary


def is_portable_rpath(entry: str) -> bool:
    """Only a path relative to the binary means the same on the user's machine."""
    return entry.split("/")[0] in ("$ORIGIN", "${ORIGIN}")
