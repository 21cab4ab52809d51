"""ccache, packed like its makers' release: one top folder with the program in it."""

from pathlib import Path

from .. import conda
from ..parts import Part, scratch
from ..shell import copy, run, sha256
from .system import SYSTEM

_VERSION = "4.13.6"
_LIBRARIES = ["libgcc_s", "libhiredis", "libstdc++", "libxxhash", "libzstd"]
_LOADER = "ld-linux-x86-64.so.2"
# Where the templates unpack the archive.
_INSTALLED = "/opt/vbuild/ccache"


def _ccache(folder: Path, system: Path) -> None:
    prefix = conda.fetch(f"ccache={_VERSION}", deps=True)
    top = scratch() / f"ccache-{_VERSION}"
    for name in _LIBRARIES:
        (library,) = prefix.glob(f"lib/{name}.so.[0-9]")
        copy(library, top / "lib" / library.name)
    copy(prefix / "bin/ccache", top / "ccache")
    _add_loader_without_preload(top / "lib", system)
    patchelf = conda.fetch("patchelf", deps=True) / "bin/patchelf"
    loader = f"{_INSTALLED}/lib/{_LOADER}"
    run(patchelf, "--set-rpath", "$ORIGIN/lib", "--set-interpreter", loader, top / "ccache")
    run("tar", "-czf", folder / "ccache.tar.gz", "-C", top.parent, top.name)
    (folder / "digest").write_text(sha256(folder / "ccache.tar.gz"))


def _add_loader_without_preload(folder: Path, system: Path) -> None:
    """The makers' ccache is static, so LD_PRELOAD does not apply to it, but does to its children.

    No package has a static one. So this one gets a loader that does not know that variable.
    """
    member = f"./usr/lib/x86_64-linux-gnu/{_LOADER}"
    run("tar", "-xf", system / "layer.tar", "-C", folder, "--strip-components=4", member)
    original = (folder / _LOADER).read_bytes()
    # The loader compares the part of a variable's name that follows LD_. The compiler has turned
    # that comparison into two numbers, of which this is the first.
    assert b"PREL" in original
    (folder / _LOADER).write_bytes(original.replace(b"PREL", b"NONE"))


CCACHE = Part("ccache", _ccache, SYSTEM)
