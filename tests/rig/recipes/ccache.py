"""ccache, packed like its makers' release: one top folder with the program in it."""

from pathlib import Path

from .. import conda
from ..parts import Part, scratch
from ..shell import copy, run, sha256

_VERSION = "4.13.6"
_LIBRARIES = ["libgcc_s", "libhiredis", "libstdc++", "libxxhash", "libzstd"]


def _ccache(folder: Path) -> None:
    prefix = conda.fetch(f"ccache={_VERSION}", deps=True)
    top = scratch() / f"ccache-{_VERSION}"
    for name in _LIBRARIES:
        (library,) = prefix.glob(f"lib/{name}.so.[0-9]")
        copy(library, top / "lib" / library.name)
    # The program moves out of bin/. A shorter RPATH fits in the old one's place.
    old, new = b"$ORIGIN/../lib\0", b"$ORIGIN/lib\0\0\0\0"
    program = top / "ccache"
    program.write_bytes((prefix / "bin/ccache").read_bytes().replace(old, new))
    program.chmod(0o755)
    run(program, "--version")
    run("tar", "-czf", folder / "ccache.tar.gz", "-C", top.parent, top.name)
    (folder / "digest").write_text(sha256(folder / "ccache.tar.gz"))


CCACHE = Part("ccache", _ccache)
