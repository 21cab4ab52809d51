"""Parts: folders that are made once and kept until their recipe changes."""

import hashlib
import inspect
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .shell import remove, run, say, sha256
from .state import SCRATCH, STATE

_PARTS = STATE / "parts"


class Part:
    """The folder that `recipe(folder, *inputs)` fills.

    Its key covers the source of the recipe's module and the inputs. An input that is itself a
    part is made first, and reaches the recipe as a path.
    """

    def __init__(self, name: str, recipe: Callable[..., None], *inputs: object) -> None:
        self.name = name
        self._recipe = recipe
        self._inputs = inputs
        self._lock = threading.Lock()
        source = Path(inspect.getfile(recipe)).read_text()
        key = hashlib.sha256(repr((source, inputs)).encode()).hexdigest()[:12]
        self.path = _PARTS / f"{name}-{key}"

    def __repr__(self) -> str:
        return self.path.name

    def closure(self) -> Iterator["Part"]:
        yield self
        for item in self._inputs:
            if isinstance(item, Part):
                yield from item.closure()

    def make(self) -> Path:
        with self._lock:
            if not self.path.exists():
                inputs = [item.make() if isinstance(item, Part) else item for item in self._inputs]
                started = time.monotonic()
                folder = scratch()
                self._recipe(folder, *inputs)
                self._finish(folder).rename(self.path)
                say(f"made {self.name} in {time.monotonic() - started:.0f} s")
        return self.path

    def _finish(self, folder: Path) -> Path:
        return folder


class Layer(Part):
    """A part that is kept as an image layer: `layer.tar`, with its hash in `digest`."""

    def _finish(self, folder: Path) -> Path:
        packed = scratch()
        archive = packed / "layer.tar"
        run("tar", "--create", "--numeric-owner", "--sort=name", "-f", archive, "-C", folder, ".")
        (packed / "digest").write_text(sha256(archive))
        remove(folder)
        return packed


def scratch() -> Path:
    """An empty folder that lasts until all parts are made."""
    SCRATCH.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=SCRATCH))
    folder.chmod(0o755)
    return folder


def make_all(parts: Iterable[Part], *, optional: Iterable[Part] = ()) -> None:
    """Make the parts that are missing, and delete all others but the optional ones."""
    wanted = {part.path: part for top in parts for part in top.closure()}
    missing = [part for path, part in wanted.items() if not path.exists()]
    _PARTS.mkdir(parents=True, exist_ok=True)
    if missing:
        say(f"making {len(missing)} of {len(wanted)} parts in {STATE}")
        _clear_scratch()
        try:
            with ThreadPoolExecutor(max_workers=4) as pool:
                list(pool.map(Part.make, missing))
        finally:
            _clear_scratch()
    kept = {*wanted, *(part.path for part in optional)}
    remove(*(path for path in _PARTS.iterdir() if path not in kept))


def make_one(part: Part) -> Path:
    """Make an optional part, when a test first needs it."""
    try:
        return part.make()
    finally:
        _clear_scratch()


def _clear_scratch() -> None:
    run("rm", "-rf", "--one-file-system", SCRATCH)
