"""Check the entries of "packages", and see whether the manifest has a package of its own."""

import re
from itertools import product
from pathlib import Path

from vbuild.core.manifest.models import Document
from vbuild.core.manifest.source import Source
from vbuild.core.manifest.variants import Variant

_BUILDS = re.compile(rb"(?m)^\s*\[\s*(project|build-system|tool\.poetry)\b")


def has_main_package(document: Document, root: Path) -> bool:
    """A manifest of other people's packages needs none. A pyproject.toml may only set up tools."""
    if not any(entry.source for entry in document.packages.values()):
        return True
    levels = (document, document.cpu, *document.cuda.values(), *document.variants.values())
    if document.package_dir or any(level and level.dockerfile for level in levels):
        return True
    pyproject = root / document.context / "pyproject.toml"
    builds = pyproject.is_file() and _BUILDS.search(pyproject.read_bytes())
    return bool(builds) or pyproject.with_name("setup.py").is_file()


def check_entries(source: Source, document: Document) -> None:
    for key, entry in document.packages.items():
        if entry.patches and not entry.source:
            hint = "Edit the package's own files instead."
            raise source.error(("packages", key, "patches"), 'is for a "source"', hint)
        for name in ("package_dir", "dockerfile"):
            if entry.source and getattr(entry, name):
                hint = "For a folder inside the source, end its URL with #subdirectory=FOLDER."
                raise source.error(("packages", key, name), 'cannot stand beside "source"', hint)


def check_no_main_image(variant: Variant) -> None:
    for level, name in product(((), variant.key), ("image", "images")):
        if (*level, name) in variant.source.spans:
            raise variant.source.error(
                (*level, name),
                "is the main package's, and this manifest has none",
                'Move it into one entry of "packages". Its own "packages" can add the others.',
            )
