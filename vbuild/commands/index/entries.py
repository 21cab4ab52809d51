"""What the index says of each file, read from a wheel or from the index's own JSON pages."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from packaging.metadata import parse_email
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from vbuild.common.protocol.files import file_digest
from vbuild.common.wheelcheck.archive import metadata_member
from vbuild.core.differences import differing_members
from vbuild.core.errors import InputError
from vbuild.core.text import shown

HTML_PAGE, JSON_PAGE = "index.html", "index.json"
# Every HTML page has this tag, so that another site's page is not mistaken for one of them.
MARK = '<meta name="generator" content="vbuild">'
UNLABELLED = "default"


class Shelf(NamedTuple):
    """One project's page in one variant's index."""

    label: str
    project: str


@dataclass(frozen=True)
class Entry:
    """A file on a project's page, in the JSON form of PEP 691. Unknown keys are kept."""

    data: dict[str, Any]

    @property
    def sha256(self) -> str:
        return str(self.data["hashes"]["sha256"])

    @cached_property
    def version(self) -> Version:
        return parse_wheel_filename(self.data["filename"])[1]

    @property
    def is_local(self) -> bool:
        return "/" not in self.data["url"]


@dataclass(frozen=True)
class Wheel:
    path: Path
    project: str
    version: Version
    sha256: str
    metadata: bytes
    requires_python: str | None
    requires: Sequence[str]

    def has_metadata_file(self) -> bool:
        beside = self.path.with_name(f"{self.path.name}.metadata")
        return beside.is_file() and beside.read_bytes() == self.metadata

    def entry(self, url: str, *, with_metadata: bool) -> Entry:
        data: dict[str, Any] = {
            "filename": self.path.name,
            "url": url,
            "hashes": {"sha256": self.sha256},
            "size": self.path.stat().st_size,
        }
        if self.requires_python:
            data["requires-python"] = self.requires_python
        if with_metadata:
            data["core-metadata"] = {"sha256": hashlib.sha256(self.metadata).hexdigest()}
        return Entry(data)


def read_wheels(folders: Sequence[Path]) -> list[Wheel]:
    """Read the wheels in the folders and their subfolders, where CI artifacts often are."""
    found: dict[str, Wheel] = {}
    for folder in folders:
        if not (paths := sorted(filter(Path.is_file, folder.rglob("*.whl")), key=str)):
            hint = "Name a folder that `vbuild build` has written to."
            raise InputError("holds no wheel", where=shown(folder), hint=hint)
        for wheel in map(_read_wheel, paths):
            twin = found.setdefault(wheel.path.name, wheel)
            # Each variant's job may build a pure package, and builders may compress differently.
            if twin.sha256 != wheel.sha256 and differing_members(twin.path, wheel.path):
                raise InputError(
                    f"has the name of {shown(twin.path)}, but different content",
                    where=shown(wheel.path),
                    hint="Remove one of them. If two variants have built them, give each a label.",
                )
    return list(found.values())


def _read_wheel(path: Path) -> Wheel:
    try:
        project, version, _, _ = parse_wheel_filename(path.name)
        # Validate the project's name, because it becomes a folder's name.
        canonicalize_name(project, validate=True)
        with zipfile.ZipFile(path) as archive:
            metadata = archive.read(metadata_member(archive))
        fields = parse_email(metadata.decode(errors="replace"))[0]
        stated = canonicalize_name(fields.get("name", "")), Version(fields.get("version", ""))
        if stated != (project, version):
            raise ValueError(f"its METADATA is that of {stated[0]} {stated[1]}")
        SpecifierSet(requires := fields.get("requires_python", ""))
    except (ValueError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(
            f"is not a wheel that pip could install: {error}",
            where=shown(path),
            hint="Remove it. `vbuild audit` may say more.",
        ) from error
    digest, lines = file_digest(path).hex(), fields.get("requires_dist", [])
    return Wheel(path, project, version, digest, metadata, requires or None, lines)


def read_index(out: Path) -> dict[Shelf, dict[str, Entry]]:
    """The entries of each page by file name. A page that vbuild did not write is an error."""
    shelves = {}
    for page in out.glob(f"*/*/{JSON_PAGE}"):
        try:
            entries = {
                data["filename"]: Entry(data) for data in json.loads(page.read_bytes())["files"]
            }
            for entry in entries.values():
                _ = entry.sha256, entry.version, entry.is_local
        except (ValueError, KeyError, TypeError) as error:
            hint = "Restore it from the published index, which it records."
            raise InputError("is not a page of an index", where=shown(page), hint=hint) from error
        shelves[Shelf(page.parent.parent.name, page.parent.name)] = entries
    for page in (*out.glob(HTML_PAGE), *out.glob(f"*/{HTML_PAGE}"), *out.glob(f"*/*/{HTML_PAGE}")):
        is_project = len(page.relative_to(out).parts) == 3
        if MARK not in page.read_text(errors="replace"):
            why = "was not written by vbuild"
        elif is_project and not page.with_name(JSON_PAGE).exists():
            why = f"has lost its {JSON_PAGE}, which records what is published"
        else:
            continue
        raise InputError(
            f"{why}, so nothing was written",
            where=shown(page),
            hint="Give --out-dir a folder of its own, or a whole copy of the published index.",
        )
    return shelves
