"""gcc-toolset-13: a new compiler whose output needs only glibc 2.28 and an old libstdc++."""

import re
from pathlib import Path

from .. import conda
from ..parts import Layer
from ..shell import copy, link, prune, write

PREFIX = "/opt/rh/gcc-toolset-13/root/usr"
_TRIPLE = "x86_64-conda-linux-gnu"


def _gcc(root: Path) -> None:
    compilers = [f"{name}_impl_linux-64=13" for name in ("gcc", "gxx", "gfortran")]
    prefix = conda.install(root, PREFIX, *compilers, "sysroot_linux-64=2.28")
    (private,) = prefix.glob(f"lib/gcc/{_TRIPLE}/13.*")
    sysroot = prefix / _TRIPLE / "sysroot"

    prune(prefix, "share", "bin/*zstd*", "bin/*.cfg", "lib/lib*san.*")
    prune(private, "lib*san.*", "plugin")
    prune(sysroot, "usr/lib64/locale", "usr/lib64/gconv", "usr/share", "usr/bin", "usr/sbin")
    for tool in list(prefix.glob(f"bin/{_TRIPLE}-*")):
        link(tool.with_name(tool.name.removeprefix(f"{_TRIPLE}-")), tool.name)

    # Headers that dnf or a setup script installs must be found, in spite of the sysroot.
    (root / "usr").mkdir()
    (sysroot / "usr/include").rename(root / "usr/include")
    link(sysroot / "usr/include", "/usr/include")
    link(sysroot / "usr/local", "/usr/local")

    _lower_the_abi(root, prefix, private, sysroot)
    _link_like_red_hat(private / "specs")


def _lower_the_abi(root: Path, prefix: Path, private: Path, sysroot: Path) -> None:
    """Take from the old shared libraries what they have, and the rest from the new archive."""
    old = conda.fetch("libstdcxx-ng=7.3.0", "libgcc-ng=7.3.0") / "lib"
    prune(private, "libstdc++.so*")
    for name in ("libstdc++.so.6", "libgcc_s.so.1"):
        copy(old / name, sysroot / "usr/lib64" / name)
    copy(old / "libgcc_s.so.1", private / "libgcc_s.so.1")
    inputs = [sysroot / "usr/lib64/libstdc++.so.6", private / "libstdc++.a"]
    script = "INPUT({})\n".format(" ".join(f"/{path.relative_to(root)}" for path in inputs))
    for folder in (private, prefix / "lib"):
        write(folder / "libstdc++.so", script)


def _link_like_red_hat(specs: Path) -> None:
    """Write a build id and no RPATH, and search /usr/lib64 after the sysroot."""
    text = specs.read_text()
    for pattern, replacement in (
        (r"%\{!static:-rpath [^}]*\}", "-L/usr/lib64 -rpath-link /usr/lib64"),
        (r"\*link:\n", r"\g<0>%{!r:--build-id} "),
    ):
        text, count = re.subn(pattern, replacement, text)
        assert count == 1, f"gcc's specs no longer hold {pattern}"
    write(specs, text)


GCC = Layer("gcc", _gcc)
