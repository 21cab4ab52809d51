"""The last build's large files, kept by content, so that a replay can move them back into place.

A copy from the store would be hashed and written, and BuildKit would then wait for the disk.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from vbuild.common.protocol.files import remove
from vbuild.container.file_status import Status, status_of
from vbuild.container.replay.files import Files

_SMALLEST = 2**18


class Spares:
    def __init__(self, folder: Path) -> None:
        """The folder must be on the build folder's file system."""
        self._folder, self._list = folder, folder / "known.json"
        self._paths: defaultdict[str, list[Path]] = defaultdict(list)

    def set_aside(self, made: Iterable[str]) -> None:
        """Take those of the files that are exactly as they were when they were hashed."""
        known = {}
        with suppress(OSError, ValueError, TypeError):
            known = {
                Status(*status): digest for status, digest in json.loads(self._list.read_bytes())
            }
        remove(self._folder)
        self._folder.mkdir()
        for number, path in enumerate(made if known else ()):
            status = status_of(path)
            if status and status.links == 1 and status in known:
                self._paths[known[status]].append(Path(path).rename(self._folder / str(number)))
                os.chown(self._folder / str(number), os.getuid(), os.getgid())

    def new_path(self) -> Path:
        return self._folder / os.urandom(8).hex()

    def take(self, digest: str) -> Path | None:
        with suppress(IndexError):
            return self._paths[digest].pop()
        return None

    def end_build(self, files: Files) -> None:
        remove(self._folder)
        self._folder.mkdir()
        large = [pair for pair in list(files.digests.items()) if pair[0].size >= _SMALLEST]
        with suppress(OSError):
            self._list.write_text(json.dumps(large))
