"""A real limit on the memory of a private engine and its containers."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .engine import Engine
from .host import uses_standins
from .private import private_engine

_ROOT = Path("/sys/fs/cgroup")


def can_limit_memory() -> bool:
    """Only under cgroup v1 may a group that has processes also have limited children."""
    return uses_standins() and os.access(_ROOT / "memory/memory.limit_in_bytes", os.W_OK)


@contextmanager
def limited_engine(gibibytes: float) -> Iterator[Engine]:
    own = re.search(r":memory:/(.*)", Path("/proc/self/cgroup").read_text())[1]
    name = Path(own, f"vbuild-rig-{os.urandom(3).hex()}")
    # runc makes this path under every controller.
    paths = (controller / part for controller in _ROOT.iterdir() for part in (name, *name.parents))
    new = [path for path in paths if not path.exists()]
    (group := _ROOT / "memory" / name).mkdir()
    try:
        (group / "memory.limit_in_bytes").write_text(str(int(gibibytes * 2**30)))
        (group / "memory.swappiness").write_text("0")
        with private_engine(settings={"cgroup-parent": f"/{name}"}) as engine:
            # vbuild finds the limit through the daemon's process.
            (group / "cgroup.procs").write_text(str(engine.daemon_pid()))
            yield engine
    finally:
        inner = [Path(own) for top in _ROOT.glob(f"*/{name}") for own, *_ in os.walk(top)]
        for folder in (*reversed(inner), *new):
            with suppress(OSError):
                folder.rmdir()
