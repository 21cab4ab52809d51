"""The oldest libraries that manylinux_2_28 allows, to import wheels on."""

from pathlib import Path

from ..parts import Layer, scratch
from ..shell import copy, run
from .gcc import GCC


def _libraries(root: Path, gcc: Path) -> None:
    unpacked = scratch()
    run("tar", "-xf", gcc / "layer.tar", "-C", unpacked, "--wildcards", "*/sysroot/*")
    (sysroot,) = unpacked.rglob("sysroot")
    (sysroot / "lib64").rename(root / "lib64")
    for name in ("libstdc++.so.6", "libgcc_s.so.1"):
        copy(sysroot / "usr/lib64" / name, root / "lib64" / name)


GLIBC_228 = Layer("glibc-2.28", _libraries, GCC)
