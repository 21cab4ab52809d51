"""vbuild's folder in the user's cache. A correct build depends on nothing in it."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vbuild.core.errors import InputError
from vbuild.core.host.flock import LockFile

KEEP_DAYS = 30
_AGEING = (
    *("builders", "contexts", "fetched", "history", "installs", "logs", "rejected", "sources"),
    *("reports", "templates"),
)


def root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "vbuild"


def folder(*parts: str) -> Path:
    path = root().joinpath(*parts)
    try:
        root().mkdir(0o700, parents=True, exist_ok=True)
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot be made: {error.strerror}",
            where=str(path),
            hint="Set XDG_CACHE_HOME to a folder that you can write to.",
        ) from error
    return path


def key(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


@contextmanager
def work_folder() -> Iterator[Path]:
    """A folder for one run. If the run is killed, the next one removes it."""
    parent = folder("work")
    with LockFile(parent) as mutex:
        mutex.lock()
        _sweep(parent)
        path = Path(tempfile.mkdtemp(dir=parent))
        own = LockFile(path)
        own.lock()
    with own:
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)


def _sweep(work: Path) -> None:
    oldest = time.time() - KEEP_DAYS * 86400
    aged = [path for name in _AGEING for path in folder(name).iterdir()]
    for path in (*work.iterdir(), *aged):
        with suppress(OSError):
            if path.parent == work or path.stat().st_mtime < oldest:
                with LockFile(path, create=False) as file:
                    if file.try_lock():
                        shutil.rmtree(path) if path.is_dir() else path.unlink()
