"""A cache for slow work on a wheel's members, keyed by the hash of the input."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from vbuild.common.protocol.files import file_digest, remove, short_digest

# For a smaller file, the work costs about as much as looking its result up.
SMALLEST = 2**18


class Results:
    def __init__(self, folder: Path) -> None:
        """The caller makes sure that nothing else uses the folder."""
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self._used: set[Path] = set()
        self._linked: dict[Path, Path] = {}

    def get(self, recipe: str, make: Callable[[Path], None]) -> Path:
        """Return the cached file, or call `make` to write it. `recipe` must name all its inputs."""
        entry = self.folder / short_digest(recipe)
        self._used.add(entry)
        if not entry.exists():
            handle, draft = tempfile.mkstemp(dir=self.folder)
            os.close(handle)
            make(Path(draft))
            Path(draft).replace(entry)
        return entry

    def change(self, path: Path, recipe: Callable[[], str], run: Callable[[], None]) -> None:
        """Call `run` to change a file in place, or reuse the cached result for the same input.

        The file must be on this folder's file system. It may become a link to the result.
        """
        if path.stat().st_size < SMALLEST and path.stat().st_nlink == 1:
            run()
            return

        def make(draft: Path) -> None:
            _unshare(path)
            run()
            path.replace(draft)

        mode, content = path.stat().st_mode, self.name_of(path) or file_digest(path).hex()
        entry = self._linked[path] = self.get(f"{recipe()} {mode} {content}", make)
        path.unlink(missing_ok=True)
        os.link(entry, path)

    def name_of(self, path: Path) -> str | None:
        """If a file is a result of `change`, return a name that stands for its content."""
        entry = self._linked.get(path)
        if not (entry and entry.samefile(path)):
            return None
        status = entry.stat()
        return f"{entry.name} {status.st_ino} {status.st_size} {status.st_mtime_ns}"

    def drop_unused(self) -> None:
        for path in set(self.folder.iterdir()) - self._used:
            remove(path)


def _unshare(path: Path) -> None:
    """Break a file's hard link, so that a change in place does not alter a cached result."""
    if path.stat().st_nlink > 1:
        copy = shutil.copy(path, f"{path}.copy")
        Path(copy).replace(path)
