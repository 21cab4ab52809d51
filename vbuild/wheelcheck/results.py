"""The results of slow work on a wheel's members, kept by the hash of what went in."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from vbuild.protocol.files import file_digest, short_digest

# For a smaller file, the work costs about as much as looking its result up.
SMALLEST = 2**18


class Results:
    def __init__(self, folder: Path) -> None:
        """The caller makes sure that nothing else uses the folder."""
        self._folder = folder
        self._used: set[Path] = set()

    def get(self, recipe: str, make: Callable[[Path], None]) -> Path:
        """The file that `make` writes. `recipe` must name all that its content depends on."""
        entry = self._folder / short_digest(recipe)
        self._used.add(entry)
        if not entry.exists():
            handle, draft = tempfile.mkstemp(dir=self._folder)
            os.close(handle)
            make(Path(draft))
            Path(draft).replace(entry)
        return entry

    def change(self, path: Path, recipe: str, run: Callable[[], None]) -> None:
        """Have `run` change a file in place, unless it has changed the same bytes before."""
        if path.stat().st_size < SMALLEST:
            run()
            return
        has_run = False

        def make(draft: Path) -> None:
            nonlocal has_run
            run()
            shutil.copyfile(path, draft)
            has_run = True

        entry = self.get(f"{recipe} {file_digest(path).hex()}", make)
        if not has_run:
            shutil.copyfile(entry, path)

    def drop_unused(self) -> None:
        for path in set(self._folder.iterdir()) - self._used:
            path.unlink()
