"""`vbuild index`: a static package index, with one URL for each variant."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from vbuild.commands.index import install, pages
from vbuild.commands.index.entries import Entry, Shelf, Wheel, read_index, read_wheels
from vbuild.commands.index.variants import Release, labels_of, torch_of
from vbuild.common.protocol.files import file_digest
from vbuild.core.errors import BuildError, InputError
from vbuild.core.host.flock import LockFile
from vbuild.core.text import shown, write_atomically, write_together


@dataclass(frozen=True)
class Placed:
    wheel: Wheel
    label: str
    is_new: bool


def update_index(
    folders: Sequence[Path],
    out: Path,
    base_url: str | None,
    releases: Mapping[str, Release],
    *,
    allow_missing: bool,
) -> list[Placed]:
    """Add the wheels to the index in `out`. If any is refused, nothing is written."""
    wheels = read_wheels(folders)
    is_new_folder = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    with LockFile(out) as mutex:
        mutex.lock()
        try:
            shelves = read_index(out)
            placed = place_wheels(wheels, shelves, base_url, releases)
            for release in () if allow_missing else releases.values():
                release.check_complete(wheels, shelves)
            _check_room(out, placed)
        except (BuildError, InputError):
            if is_new_folder:
                out.rmdir()
            raise
        # Write the files before the pages that link to them, so no reader sees a broken link.
        for one in placed:
            if shelves[Shelf(one.label, one.wheel.project)][one.wheel.path.name].is_local:
                _copy(one.wheel, out / one.label / one.wheel.project)
        write_together({out / name: text.encode() for name, text in pages.render(shelves)})
    return placed


def place_wheels(
    wheels: Sequence[Wheel],
    shelves: dict[Shelf, dict[str, Entry]],
    base_url: str | None,
    releases: Mapping[str, Release],
) -> list[Placed]:
    """Add the wheels to `shelves`, and write nothing."""
    _check_unchanged(wheels, shelves)
    placed = []
    projects = {*(wheel.project for wheel in wheels), *(shelf.project for shelf in shelves)}
    for wheel in wheels:
        name, release = wheel.path.name, releases.get(wheel.project)
        for label in labels_of(wheel, release):
            entries = shelves.setdefault(Shelf(label, wheel.project), {})
            if is_new := name not in entries:
                url = f"{base_url.rstrip('/')}/{quote(name)}" if base_url else quote(name)
                # An installer fails if it is promised a metadata file that is not beside the wheel.
                has_metadata = not base_url or wheel.has_metadata_file()
                entries[name] = wheel.entry(url, with_metadata=has_metadata)
            install.record(entries[name], wheel, projects, torch_of(wheel, label, release))
            placed.append(Placed(wheel, label, is_new))
    return placed


def _check_unchanged(wheels: Sequence[Wheel], shelves: Mapping[Shelf, Mapping[str, Entry]]) -> None:
    by_name = {wheel.path.name: wheel for wheel in wheels}
    for shelf, entries in shelves.items():
        for name, entry in entries.items():
            if name in by_name and entry.sha256 != by_name[name].sha256:
                raise _published(by_name[name], f"{shelf.label}/{shelf.project}")


def _published(wheel: Wheel, where: str) -> BuildError:
    return BuildError(
        f"the index already has a different file of this name, in {where}, so nothing was written",
        where=shown(wheel.path),
        hint="A published file must never change. Give the new wheel a new version.",
    )


def _check_room(out: Path, placed: Sequence[Placed]) -> None:
    """Raise if a different file is already at a wheel's path, even if no page lists it."""
    for one in placed:
        path = out / one.label / one.wheel.project / one.wheel.path.name
        if one.is_new and path.exists() and file_digest(path).hex() != one.wheel.sha256:
            raise _published(one.wheel, shown(path.parent))


def _copy(wheel: Wheel, folder: Path) -> None:
    path = folder / wheel.path.name
    write_atomically(path.with_name(f"{path.name}.metadata"), wheel.metadata)
    if not path.exists():
        write_atomically(path, wheel.path)
