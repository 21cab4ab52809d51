"""Keep the downloads that a build pins, when its build folder is cleaned.

An archive is moved aside, and the observer moves it back at the moment when a program looks for
it. So a build finds no folder that a clean one would lack. CMake and meson check the hash of an
archive that they find, so a wrong guess here costs only a download. git_clones.py keeps clones.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from vbuild.container.paths import BUILD_ROOT
from vbuild.protocol.files import file_digest, remove, walk

FOLDER = BUILD_ROOT / "downloads"
OFFERS, CLONES = FOLDER / "offers", FOLDER / "clones"

# How the download script of FetchContent and ExternalProject checks its archive.
_CMAKE_CHECK = re.compile(rb'file\("(?:MD5|SHA\w+)" "(/[^"]+)" actual_value\)')
_MESON_CACHE = "packagecache"


def set_aside(made: Iterable[Path], wraps: Iterable[Path]) -> None:
    """`made` are the files that are about to be removed. `wraps` are meson's, made or not."""
    made = set(made)
    pins = b"".join(path.read_bytes().lower() for path in wraps if path.is_file())

    def is_pinned(path: Path) -> bool:
        return file_digest(path).hex().encode() in pins

    # meson fails on an archive with another hash, where CMake downloads it again.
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


def drop_unused(since: float) -> None:
    """After a clean build that passed, what it did not ask for is no longer pinned."""
    remove(OFFERS)
    for clone in CLONES.iterdir() if CLONES.exists() else ():
        if clone.stat().st_mtime < since:
            remove(clone)
