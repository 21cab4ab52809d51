"""Keep a build's pinned downloads when its build folder is emptied.

Each archive is moved aside as an "offer", and the session moves it back when a program looks for
it. So a build never sees a folder that a cold build would lack. CMake and meson check the hash of
an existing archive, so keeping a wrong one costs only a download. git_clones.py keeps git clones.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from vbuild.common.protocol.files import file_digest, remove, walk
from vbuild.container.paths import BUILD_ROOT

FOLDER = BUILD_ROOT / "downloads"
OFFERS, CLONES = FOLDER / "offers", FOLDER / "clones"

# Matches the hash check in the download script of FetchContent and ExternalProject.
_CMAKE_CHECK = re.compile(rb'file\("(?:MD5|SHA\w+)" "(/[^"]+)" actual_value\)')
_MESON_CACHE = "packagecache"
# This file in a clone holds the name of the clone's entry in CLONES.
ENTRY_FILE = ".git/vbuild-entry"


def set_aside(paths: Iterable[str], wraps: Iterable[Path]) -> None:
    """Move the pinned archives among `paths`, the files about to be removed, to OFFERS.

    `wraps` are meson's wrap files, both the sources and those that the build made.
    """
    made = set(map(Path, paths))
    pins = b"".join(path.read_bytes().lower() for path in wraps if path.is_file())

    def is_pinned(path: Path) -> bool:
        return file_digest(path).hex().encode() in pins

    # meson fails on an archive with the wrong hash, whereas CMake downloads it again.
    for name in walk(OFFERS) if OFFERS.exists() else ():
        if (OFFERS / name).parent.name == _MESON_CACHE and not is_pinned(OFFERS / name):
            (OFFERS / name).unlink()
    of_meson = (p for p in made if p.parent.name == _MESON_CACHE and p.is_file() and is_pinned(p))
    for path in made.intersection([*_of_cmake(made), *of_meson]):
        offer = OFFERS / path.relative_to("/")
        offer.parent.mkdir(parents=True, exist_ok=True)
        path.rename(offer)


def _of_cmake(made: Iterable[Path]) -> Iterator[Path]:
    for script in made:
        if script.name.startswith("download-") and script.suffix == ".cmake" and script.is_file():
            for found in _CMAKE_CHECK.findall(script.read_bytes()):
                yield Path(os.fsdecode(found)).resolve()


def drop_unused(since: float, written: Iterable[str]) -> None:
    """Remove the downloads that a successful build did not use: nothing pins them now.

    A replayed command does not touch its clone's entry, but has `written` the entry's name.
    """
    remove(OFFERS)
    entries = (Path(path) for path in written if path.endswith(f"/{ENTRY_FILE}"))
    replayed = {path.read_text() for path in entries if path.is_file()}
    for clone in CLONES.iterdir() if CLONES.exists() else ():
        if clone.stat().st_mtime < since and clone.name not in replayed:
            remove(clone)
