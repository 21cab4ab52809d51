"""Rendered files against those on disk: what differs, and how to bring them in line."""

import difflib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from vbuild.errors import InputError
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


def is_generated(text: str) -> bool:
    return layout.MARK in text[:200]


def _left_over(folder: Path) -> Iterator[Path]:
    """Only under the names that vbuild uses: a user's copy under another name is theirs."""
    for name in ("Dockerfile", "Dockerfile.cpu"):
        yield from (folder / name, folder / f"{name}.dockerignore")
    yield from sorted((folder / layout.STEPS_DIR).glob("*.*"))
    yield folder / layout.BAKE_FILE


def compare(files: dict[Path, str], folder: Path) -> list[Difference]:
    differences = [Difference(path, _read(path), text) for path, text in files.items()]
    for path in _left_over(folder):
        if path not in files and path.is_file() and is_generated(old := _read(path) or ""):
            differences.append(Difference(path, old, None))
    return [difference for difference in differences if difference.old != difference.new]


def apply(differences: Iterable[Difference], *, force: bool) -> None:
    differences = list(differences)
    foreign = [shown(d.path) for d in differences if d.old is not None and not is_generated(d.old)]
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
