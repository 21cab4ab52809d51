"""`vbuild release`: work out what goes where, and check all of it before anything is public."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import InvalidSdistFilename, parse_sdist_filename

from vbuild.commands.index import place_wheels
from vbuild.commands.index.entries import Entry, Shelf, Wheel, read_index, read_wheels
from vbuild.commands.index.variants import Release
from vbuild.commands.release import for_github, for_pypi
from vbuild.commands.release.files import File
from vbuild.common.protocol.files import file_digest
from vbuild.core import pypi
from vbuild.core.errors import BuildError, InputError
from vbuild.core.jobs.release_tag import check_version
from vbuild.core.manifest import Manifest
from vbuild.core.project import Project
from vbuild.core.report.words import size
from vbuild.core.text import shown

INDEX, GITHUB, PYPI = PLACES = ("index", "github", "pypi")


@dataclass(frozen=True)
class Asked:
    """The flags of `vbuild release`."""

    release_tag: str | None
    preview: bool
    allow_missing: bool
    index_dir: Path | None
    github: str | None
    pypi_url: str


@dataclass
class Plan:
    files: list[File]
    labels: dict[str, list[str]] = field(default_factory=dict)
    """The index's folders for each wheel, by its name."""
    places: dict[str, dict[str, bool]] = field(default_factory=dict)
    """For each place, the names of the files that belong there, and whether it lacks each."""

    def _state(self, file: File, place: str) -> str | None:
        lacks = self.places.get(place, {})
        return None if file.name not in lacks else "new" if lacks[file.name] else "published"

    def as_json(self, file: File) -> dict[str, object]:
        about = {"file": file.name, "sha256": file.sha256, "bytes": file.size}
        states = {place: self._state(file, place) for place in PLACES}
        return {**about, "labels": self.labels.get(file.name, []), **states}

    def as_row(self, file: File) -> list[str]:
        states = (self._state(file, place) or "-" for place in (GITHUB, PYPI))
        return [file.name, size(file.size), " ".join(self.labels.get(file.name, "-")), *states]


def plan_release(
    manifest: Manifest, project: Project, folders: Sequence[Path], asked: Asked
) -> Plan:
    wheels, releases = read_wheels(folders), Release.of_each(manifest, project)
    releases = {name: replace(own, is_preview=asked.preview) for name, own in releases.items()}
    versions = _versions(wheels, releases)
    for wheel in (wheel for wheel in wheels if project.is_main(wheel.project)):
        check_version(str(wheel.version), asked.release_tag)
    sdists = _sdists(folders, versions, releases)
    plan = Plan([*map(File.of_wheel, wheels), *sdists, *map(File.of_metadata, wheels)])

    # The set itself must be complete, whatever the index has already.
    shelves: dict[Shelf, dict[str, Entry]] = {}
    for one in place_wheels(wheels, shelves, None, releases):
        plan.labels.setdefault(one.wheel.path.name, []).append(one.label)
    for release in () if asked.allow_missing else releases.values():
        release.check_complete(wheels, shelves)
    published = read_index(asked.index_dir) if asked.index_dir and not asked.preview else {}
    placed = place_wheels(wheels, published, None, releases)
    new = {one.wheel.path.name for one in placed if one.is_new}
    plan.places[INDEX] = {name: name in new for name in plan.labels}

    chosen = for_pypi.choose(manifest, wheels, releases, allow_missing=asked.allow_missing)
    files = [*map(File.of_wheel, chosen)]
    files += [sdist for sdist in sdists if sdist.project in {file.project for file in files}]
    for file in files:
        pypi.check_file(file.path, manifest, may_be_local=asked.preview)
    for_pypi.check_no_rivals([file.name for file in files])
    there = set() if asked.preview else for_pypi.already_there(files, asked.pypi_url)
    plan.places[PYPI] = {file.name: file.name not in there for file in files}

    if asked.github:
        for_github.check_limits(plan.files)
        there = set()
        if asked.release_tag and not asked.preview:
            if manifest.document.ci.pages:
                for_github.check_pages(asked.github)
            there = for_github.already_there(plan.files, asked.github, asked.release_tag)
        plan.places[GITHUB] = {file.name: file.name not in there for file in plan.files}
    return plan


def _versions(wheels: Sequence[Wheel], releases: Mapping[str, Release]) -> dict[str, str]:
    """Return the one version of each of the project's packages, without a label."""
    versions: dict[str, str] = {}
    for wheel in (wheel for wheel in wheels if wheel.project in releases):
        number = releases[wheel.project].number(wheel.version)
        if versions.setdefault(wheel.project, number) != number:
            raise BuildError(
                f"there are wheels of {wheel.project} {versions[wheel.project]} and of {number}",
                hint="A release has one version. Remove the wheels of the other.",
            )
    return versions


def _sdists(
    folders: Sequence[Path], versions: Mapping[str, str], releases: Mapping[str, Release]
) -> list[File]:
    found: dict[str, File] = {}
    for path in (path for folder in folders for path in sorted(folder.rglob("*.tar.gz"))):
        try:
            name, version = parse_sdist_filename(path.name)
        except InvalidSdistFilename:
            continue
        if name not in versions:
            continue
        file = File(path.name, name, file_digest(path).hex(), path)
        is_of_release = releases[name].number(version) == versions[name]
        if not is_of_release or found.setdefault(name, file).sha256 != file.sha256:
            message = f"is not the one source archive of {name} {versions[name]}"
            raise BuildError(message, where=shown(path), hint="Remove it.")
    return list(found.values())


def write_folders(plan: Plan, out: Path) -> None:
    """Give the index's folder every wheel, and each other place's the files that it lacks."""
    for folder in (out / place for place in PLACES):
        if folder.exists() and any(folder.iterdir()):
            hint = "Remove it, or choose another --out-dir."
            raise InputError("holds files already", where=shown(folder), hint=hint)
    for place, lacks in plan.places.items():
        (out / place).mkdir(parents=True, exist_ok=True)
        for file in plan.files:
            is_indexed = place == INDEX and file.name.removesuffix(".metadata") in lacks
            if is_indexed or lacks.get(file.name):
                _write(file, out / place / file.name)


def _write(file: File, path: Path) -> None:
    if file.content is not None:
        path.write_bytes(file.content)
        return
    try:
        os.link(file.path, path)
    except OSError:
        shutil.copyfile(file.path, path)
