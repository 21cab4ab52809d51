"""An unpacked wheel: its name, its requirements, its binaries and its device code."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from vbuild.common.protocol.files import is_elf, walk
from vbuild.common.protocol.gpu import GpuArch
from vbuild.common.wheelcheck import WheelError, archive, fatbin
from vbuild.common.wheelcheck.elf import Binary, read_binary
from vbuild.common.wheelcheck.policy import TORCH_LIBS, matches

# A C++ symbol in one of torch's namespaces. The stable ABI has only C functions.
_TORCH_CXX = re.compile(r"_Z[A-Z]*(3c10|2at|5torch|6caffe2)")


@dataclass
class Contents:
    folder: Path
    name: str
    version: Version
    tags: frozenset[Tag]
    requires: list[str]
    sizes: dict[str, int] = field(default_factory=dict)
    """The size of every member, by name."""
    binaries: dict[str, Binary] = field(default_factory=dict)
    device_code: dict[str, set[GpuArch]] = field(default_factory=dict)
    """The device code of each member that has any."""
    damaged: dict[str, str] = field(default_factory=dict)

    def always_required(self) -> Iterator[Requirement]:
        """The requirements that a plain install gets, as opposed to those of an extra."""
        for line in self.requires:
            with suppress(InvalidRequirement):
                if not re.search(r"\bextra\s*==", str((wanted := Requirement(line)).marker)):
                    yield wanted

    @property
    def torch_requirements(self) -> list[Requirement]:
        return [r for r in self.always_required() if canonicalize_name(r.name) == "torch"]

    @property
    def linked_to_torch(self) -> list[str]:
        own = self.library_names
        return [
            name
            for name, binary in self.binaries.items()
            if any(matches(lib, TORCH_LIBS) and lib not in own for lib in binary.needed)
        ]

    @property
    def on_torch_cxx_abi(self) -> list[str]:
        """The binaries that work with only one minor release of torch. The files must exist."""
        return [
            name
            for name in self.linked_to_torch
            if any(_TORCH_CXX.match(symbol.name) for symbol in self.binaries[name].imports)
        ]

    @property
    def allows_several_torches(self) -> bool:
        """Whether its requirements admit more than one minor release of torch."""
        series = [[f"2.{minor}.{patch}" for patch in range(3)] for minor in range(60)]
        wanted = self.torch_requirements
        return sum(all(any(r.specifier.filter(own)) for r in wanted) for own in series) > 1

    @property
    def uses_torch(self) -> bool:
        """Whether its users have torch, with the libraries that torch loads."""
        return bool(self.torch_requirements or self.linked_to_torch)

    @property
    def library_names(self) -> set[str]:
        return {name.rpartition("/")[2] for name in self.binaries}

    @property
    def all_device_code(self) -> set[GpuArch]:
        return {code for own in self.device_code.values() for code in own}


def unpack(wheel: Path, folder: Path, unpacked: Mapping[str, Path] | None = None) -> Contents:
    """Unpack and read a wheel. Raise WheelError if the file is not a wheel at all."""
    try:
        parse_wheel_filename(wheel.name)
    except ValueError as error:
        raise WheelError(
            "its name is not a wheel's, NAME-VERSION-PYTHON-ABI-PLATFORM.whl"
        ) from error
    archive.unpack(wheel, folder, unpacked)
    return read_contents(wheel.name, folder)


def read_contents(wheel_name: str, folder: Path) -> Contents:
    name, version, _, tags = parse_wheel_filename(wheel_name)
    contents = Contents(
        folder, name, version, tags, archive.metadata(folder).get("requires_dist", [])
    )
    for member in sorted(walk(folder)):
        contents.sizes[member] = (folder / member).stat().st_size
        if entries := _read_member(contents, member):
            contents.device_code[member] = {entry.gpu for entry in entries}
    return contents


def _read_member(contents: Contents, member: str) -> list[fatbin.Entry]:
    """Record the member if it is a binary, and return its device code."""
    path = contents.folder / member
    if is_elf(path):
        try:
            binary = read_binary(path)
        except ValueError as error:
            contents.damaged[member] = str(error)
            return []
        if binary.arch:
            contents.binaries[member] = binary
        return binary.device_code
    return fatbin.read_loose_file(path, unread=[])
