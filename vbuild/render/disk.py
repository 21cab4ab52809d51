"""Compare rendered files with those on disk, and update the ones that differ."""

import difflib
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from vbuild.errors import InputError
from vbuild.manifest import Manifest
from vbuild.protocol.files import GENERATED_MARK, MARK_WITHIN
from vbuild.render import layout
from vbuild.text import decode_leniently, shown, write_atomically


@dataclass(frozen=True)
class Difference:
    path: Path
    old: str | None
    new: str | None

    @property
    def kind(self) -> str:
        return "missing" if self.old is None else "left over" if self.new is None else "stale"

    def diff(self) -> str:
        old, new = ((text or "").splitlines(keepends=True) for text in (self.old, self.new))
        return "".join(
            difflib.unified_diff(old, new, shown(self.path), f"{shown(self.path)} (rendered)")
        )


def _read(path: Path) -> str | None:
    # git may have checked it out with CRLF.
    return decode_leniently(path.read_bytes()) if path.exists() else None


def _was_rendered(text: str) -> bool:
    return GENERATED_MARK in text[:MARK_WITHIN]


def compare(files: dict[Path, str], manifest: Manifest) -> list[Difference]:
    """Return the files that are missing, stale or left over.

    A generated file counts as left over only under a name that vbuild uses. A copy under another
    name is the user's.
    """
    differences = [Difference(path, _read(path), text) for path, text in files.items()]
    for path in (*layout.possible_files(manifest), *layout.old_programs(manifest)):
        if path not in files and path.is_file() and _was_rendered(old := _read(path) or ""):
            differences.append(Difference(path, old, None))
    return [difference for difference in differences if difference.old != difference.new]


def apply(differences: Iterable[Difference], *, force: bool) -> None:
    differences = list(differences)
    foreign = [shown(d.path) for d in differences if d.old is not None and not _was_rendered(d.old)]
    if foreign and not force:
        raise InputError(
            f"vbuild did not generate {', '.join(foreign)}, so nothing was written",
            hint='Choose another place under "render" in the manifest, or overwrite with --force.',
        )
    for difference in differences:
        if difference.new is None:
            difference.path.unlink()
        else:
            write_atomically(difference.path, difference.new.encode())


def remove_old_folder(manifest: Manifest) -> None:
    """Remove the folder of an earlier release's programs, unless it holds a file of the user's."""
    folder = layout.folder(manifest) / layout.OLD_PROGRAMS_FOLDER
    if folder.is_dir() and all(path.name == "__pycache__" for path in folder.iterdir()):
        shutil.rmtree(folder)
