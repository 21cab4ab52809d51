"""A shell and the basic commands, in 2 MB."""

from pathlib import Path

from .. import debian
from ..parts import Layer, scratch
from ..shell import copy, link, run, write


def _busybox(root: Path) -> None:
    package = scratch()
    debian.unpack(package, debian.SUITE, "busybox-static")
    busybox = root / "bin/busybox"
    copy(package / "usr/bin/busybox", busybox)
    for command in set(run(busybox, "--list").split()) - {"busybox"}:
        link(root / "bin" / command, "busybox")
    link(root / "usr/bin/env", "/bin/busybox")
    write(root / "etc/passwd", "root:x:0:0:root:/root:/bin/sh\n")
    write(root / "etc/group", "root:x:0:\n")
    (root / "root").mkdir()
    (root / "tmp").mkdir()
    (root / "tmp").chmod(0o1777)


BUSYBOX = Layer("busybox", _busybox)
