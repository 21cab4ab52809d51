"""versions.json: find it, read it, and refuse it early if it cannot work."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from vbuild.core.errors import InputError
from vbuild.core.manifest import bake_variables, no_effect, packages
from vbuild.core.manifest.checks import check_variant
from vbuild.core.manifest.lock import Lock, read_lock
from vbuild.core.manifest.models import Document
from vbuild.core.manifest.source import Key, Source, read_source
from vbuild.core.manifest.steps import check_steps
from vbuild.core.manifest.validate import validate
from vbuild.core.manifest.variants import Variant, pythons_of, read_variants

FILE_NAME = "versions.json"


@dataclass(frozen=True)
class Manifest:
    path: Path
    root: Path
    source: Source
    document: Document
    variants: tuple[Variant, ...]
    warnings: tuple[str, ...]
    profile: str | None = None
    converted: bool = False
    """It is a file of bake variables, read as a manifest."""
    flag_errors: Mapping[str, InputError] = field(default_factory=dict)
    """The error for each variant that conflicts with the flags, raised if it is selected."""
    draft_lock: Lock | None = None
    """A lock to use in place of the file, while `vbuild pin` works one out."""
    is_as_written: bool = True
    """False if `vbuild install` has derived it, or adapted it to an environment."""
    uses_lock: bool = True

    @property
    def has_main(self) -> bool:
        """Whether it has a package of its own, besides those of "packages"."""
        return not self.variants[0].package

    def source_of(self, key: str | None) -> str | None:
        """Return the "source" of an entry of "packages". None stands for the main package."""
        return self.document.packages[key].source if key else None

    @property
    def lock_path(self) -> Path:
        return self.path.with_suffix(".lock")

    @cached_property
    def lock(self) -> Lock | None:
        is_there = self.uses_lock and self.lock_path.exists()
        return self.draft_lock or (read_lock(self.lock_path) if is_there else None)

    def with_each_profile(self) -> list["Manifest"]:
        """Return the manifest without a profile, and then with each one."""
        profiles = (None, *self.document.profiles)
        return [from_source(self.source, self.path, name) for name in profiles]

    def resolve(self, relative: str) -> Path:
        longest_name = max(len(os.fsencode(part)) for part in relative.split("/"))
        if len(relative) > 2000 or longest_name > 255:
            message = f"{relative[:40]}... is too long for a path"
            raise InputError(message, where=self.source.name, hint="Correct the path.")
        return Path(os.path.normpath(self.root / relative))

    def folder(self, key: Key, relative: str) -> Path:
        """A folder that the manifest names, which must exist."""
        path = self.resolve(relative)
        if not path.is_dir():
            hint = f"Paths are relative to {self.root}."
            raise self.source.error(key, f"there is no folder {relative}", hint)
        return path


def places_in(folder: Path) -> tuple[Path, Path]:
    """Where a project whose root is `folder` may have its manifest."""
    return folder / FILE_NAME, folder / "docker" / FILE_NAME


def manifest_here(start: Path) -> Path | None:
    paths = (path for folder in (start, *start.parents) for path in places_in(folder))
    return next((path for path in paths if path.is_file()), None)


def load_manifest(
    path: Path | None = None,
    *,
    profile: str | None = None,
    flags: Mapping[str, Any] | None = None,
    cuda: Sequence[str] = (),
    python: Sequence[str] = (),
    build_args: Mapping[str, str] | None = None,
) -> Manifest:
    """Find, read and validate the manifest. `flags` are settings from the command line.

    A file of bake variables names only one CUDA release and one Python. `cuda` adds releases to it,
    `python` replaces its Python, and `build_args` override its variables where others refer to
    them.
    """
    if path is None:
        path = manifest_here(Path.cwd())
        if path is None:
            raise InputError(
                f"no {FILE_NAME} or docker/{FILE_NAME} in {Path.cwd()} or above it",
                hint="Run `vbuild init` in your project, or name the file with --manifest.",
            )
    elif path.is_dir():
        path = path / FILE_NAME
    path = path.parent.resolve() / path.name
    source = read_source(path)
    if not bake_variables.holds_variables(source):
        return from_source(source, path, profile, flags)
    source, notes = bake_variables.convert(
        source, path, _root(path), cuda, python, build_args or {}
    )
    manifest = from_source(source, path, profile, flags)
    return replace(manifest, warnings=(*notes, *manifest.warnings), converted=True)


def _root(path: Path) -> Path:
    return path.parent.parent if path.parent.name == "docker" else path.parent


def from_source(
    source: Source, path: Path, profile: str | None = None, flags: Mapping[str, Any] | None = None
) -> Manifest:
    document, by_arch = validate(source)
    check_steps(source, document.ci.steps)
    if profile is not None and profile not in document.profiles:
        there = f"There is: {', '.join(document.profiles) or 'none'}."
        raise source.error(("profiles",), f'there is no profile "{profile}"', there)
    packages.check_entries(source, document)
    has_main = packages.has_main_package(document, _root(path))
    read = partial(read_variants, source, document, by_arch, profile, has_main=has_main)
    variants = read(dict(flags or {}))
    for variant in () if has_main else variants:
        packages.check_no_main_image(variant)
    warnings = list(no_effect.warnings(source, document, variants))
    flag_errors = {}
    for number, variant in enumerate(variants):
        if not pythons_of(variant, document) and variant.package:
            continue
        try:
            warnings += check_variant(variant, document.exclude)
        except InputError as error:
            if not flags:
                raise
            # If the manifest itself is at fault, this raises too.
            without_flags = read({})[number]
            warnings += check_variant(without_flags, document.exclude)
            error.where = f"the command line, for the variant {variant.name}"
            flag_errors[variant.prefix + variant.name] = error
    unique = tuple(dict.fromkeys(warnings))
    return Manifest(
        path, _root(path), source, document, variants, unique, profile, flag_errors=flag_errors
    )
