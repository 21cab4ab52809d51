"""The sources that have been fetched, kept by their content in the user's cache."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from vbuild.common.protocol.files import remove, walk
from vbuild.common.sources import Pin
from vbuild.common.sources.patches import apply_patches
from vbuild.core.host import state
from vbuild.core.host.flock import LockFile

Download = Callable[[Pin | None, Path], tuple[Pin, Path]]
"""Fetches a source into an empty folder, at a pin if it gets one. Returns its pin and its top."""


def kept_source(
    name: str, locked: Pin | None, download: Download, *, again: bool
) -> tuple[Pin, Path]:
    """Without a lock, `name` leads to what it led to last time, unless `again` is set."""
    last = _store() / f"{state.key(name)}.json"
    with LockFile(last) as mutex:
        if not mutex.try_lock():
            print("Waiting for another vbuild, which fetches the same source", file=sys.stderr)
            mutex.lock()
        os.utime(last)
        pin = locked
        with suppress(ValueError, TypeError):
            pin = pin or (None if again else Pin(*json.loads(last.read_bytes())))
        if pin and (tree := _intact(state.key(*pin))):
            return pin, tree
        with state.work_folder() as scratch:
            pin, top = download(pin, scratch)
            tree = _keep(state.key(*pin), top)
        if not locked:
            last.write_text(json.dumps(pin))
        return pin, tree


def patched(pin: Pin, tree: Path, patches: Sequence[tuple[str, bytes]]) -> Path:
    key = state.key(*pin, [text for _, text in patches])
    if done := _intact(key) if patches else tree:
        return done
    with state.work_folder() as scratch:
        copy = shutil.copytree(tree, scratch / "tree", symlinks=True, copy_function=os.link)
        apply_patches(copy, patches)
        return _keep(key, copy)


def _store() -> Path:
    store = state.folder("fetched")
    # If the cache is inside a git checkout, an unpacked archive must not count as a part of that.
    (store / ".gitignore").write_text("*\n")
    return store


def _signature(tree: Path) -> str:
    statuses = ((name, (tree / name).lstat()) for name in walk(tree, (".git",)))
    return state.key([(name, own.st_mode, own.st_size, own.st_mtime_ns) for name, own in statuses])


def _intact(key: str) -> Path | None:
    """Return a kept tree, unless someone has edited it or a cleaner has been at it."""
    folder = _store() / key
    with suppress(OSError):
        os.utime(folder)
        if (folder / "signature").read_text() == _signature(folder / "tree"):
            return folder / "tree"
    return None


def _keep(key: str, top: Path) -> Path:
    with LockFile(_store()) as mutex:
        mutex.lock()
        # Another build may be reading the same content.
        if tree := _intact(key):
            return tree
        remove(folder := _store() / key)
        folder.mkdir()
        tree = top.rename(folder / "tree")
        (folder / "signature").write_text(_signature(tree))
        return tree
