"""versions.json: find it, read it, and refuse it early if it cannot work."""

import os
from dataclasses import dataclass
from pathlib import Path

from vbuild.errors import InputError
from vbuild.manifest.checks import check_variant
from vbuild.manifest.models import Document
from vbuild.manifest.source import Key, Source, read_source
from vbuild.manifest.validate import validate
from vbuild.manifest.variants import Variant, read_variants

FILE_NAME = "versions.json"


@dataclass(frozen=True)
class Manifest:
    path: Path
    root: Path
    source: Source
    document: Document
    variants: tuple[Variant, ...]
    warnings: tuple[str, ...]

    def resolve(self, relative: str) -> Path:
        return Path(os.path.normpath(self.root / relative))

    def folder(self, key: Key, relative: str) -> Path:
        """A folder that the manifest names, which must exist."""
        path = self.resolve(relative)
        if not path.is_dir():
            raise self.source.error(
                key, f"there is no folder {relative}", f"Paths are relative to {self.root}."
            )
        return path


def find_manifest(start: Path) -> Path:
    for folder in (start, *start.parents):
        for path in (folder / FILE_NAME, folder / "docker" / FILE_NAME):
            if path.is_file():
                return path
    raise InputError(
        f"no {FILE_NAME} or docker/{FILE_NAME} in {start} or above it",
        hint="Run `vbuild init` in your project, or name the file with --manifest.",
    )


def load_manifest(path: Path | None = None) -> Manifest:
    if path is None:
        path = find_manifest(Path.cwd())
    elif path.is_dir():
        path = path / FILE_NAME
    path = path.parent.resolve() / path.name
    return from_source(read_source(path), path)


def from_source(source: Source, path: Path) -> Manifest:
    document = validate(source)
    variants = read_variants(source)
    warnings = dict.fromkeys(text for variant in variants for text in check_variant(variant))
    root = path.parent.parent if path.parent.name == "docker" else path.parent
    return Manifest(path, root, source, document, variants, tuple(warnings))
