"""GPU architectures, as torch, CMake and nvcc each spell them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_SPELLING = re.compile(r"(?:sm_?)?([1-9][0-9]?)\.?([0-9])([af]?)(\+ptx)?")


class GpuArch(NamedTuple):
    major: int
    minor: int
    suffix: str = ""
    ptx: bool = False

    @classmethod
    def parse(cls, text: str) -> "GpuArch":
        match = _SPELLING.fullmatch(text.strip().lower())
        # A bare "10" or "12" would read as 1.0 or 1.2, which no current toolkit has.
        if not match or int(match[1]) < 3:
            raise ValueError(f'"{text}" is not a GPU architecture such as 8.0, 9.0a or 12.0+PTX')
        return cls(int(match[1]), int(match[2]), match[3], bool(match[4]))

    @property
    def code(self) -> str:
        return f"{self.major}{self.minor}{self.suffix}"

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}{self.suffix}{'+PTX' if self.ptx else ''}"


def parse_list(text: str) -> list[GpuArch]:
    return [GpuArch.parse(word) for word in re.findall(r"[^\s;,]+", text)]


def for_cmake(archs: Iterable[GpuArch]) -> str:
    return ";".join(arch.code if arch.ptx else f"{arch.code}-real" for arch in archs)


def as_numbers(archs: Iterable[GpuArch]) -> str:
    return ";".join(dict.fromkeys(arch.code for arch in archs))


def for_nvcc(archs: Iterable[GpuArch]) -> str:
    return " ".join(
        f"-gencode=arch=compute_{arch.code},code={kind}_{arch.code}"
        for arch in archs
        for kind in (("sm", "compute") if arch.ptx else ("sm",))
    )
