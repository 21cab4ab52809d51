"""Throwaway engines, for tests that need an empty one or that break it."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .engine import Engine
from .host import uses_standins
from .newer_docker import NEWER_DOCKER
from .parts import make_one
from .programs import DOCKER
from .shell import RigError, remove, run
from .state import ENGINES, locked


@contextmanager
def private_engine(
    *, tmpfs_size: str | None = None, newer: bool = False, settings: dict | None = None
) -> Iterator[Engine]:
    """Run a second engine with no images and no caches, and delete it afterwards.

    With `tmpfs_size`, such as "64m", its data lives on a file system of that size. `newer`
    takes the Docker of Debian's testing suite, and `settings` go into its daemon.json.
    """
    if not uses_standins():
        # An engine that starts without a bridge deletes the bridge of the host's own engine.
        raise RigError("a private engine runs only beside the rig's own")
    programs = NEWER_DOCKER if newer else DOCKER
    with locked():
        make_one(programs)
    engine = Engine(Path(tempfile.mkdtemp(prefix="private-", dir=ENGINES)), programs, settings)
    try:
        if tmpfs_size:
            engine.data_root.mkdir()
            run("mount", "-t", "tmpfs", "-o", f"size={tmpfs_size}", "tmpfs", engine.data_root)
        engine.start()
        yield engine
    finally:
        _discard(engine)


def discard_all() -> None:
    """Delete the engines that killed tests have left."""
    for folder in ENGINES.glob("private-*"):
        _discard(Engine(folder))


def _discard(engine: Engine) -> None:
    engine.kill()
    engine.stop()
    if os.path.ismount(engine.data_root):
        run("umount", engine.data_root)
    remove(engine.folder)
