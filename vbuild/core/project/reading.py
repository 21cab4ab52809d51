"""Read the packages that a manifest names."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from vbuild.core.errors import InputError
from vbuild.core.manifest import Manifest
from vbuild.core.manifest.source import Key
from vbuild.core.project import Package, Project, is_package, name_of_folder, read_package
from vbuild.core.project.requirements import requirement_name

Fetch = Callable[[str], Path]
"""Returns the top of a package's fetched and patched sources, given its key."""
# The name of a project that has only other people's packages, unless its manifest gives one.
_NO_MAIN = "packages"


def read_project(
    manifest: Manifest, fetch: Fetch, wanted: Collection[str | None] | None
) -> Project:
    """`wanted` are the keys of the packages to build, or None for all.

    Any other is read only once something requires it. Until then, its key stands for a name that
    neither the manifest nor a folder that is there can tell.
    """
    document, source = manifest.document, manifest.source
    context = manifest.folder(("context",), document.context)
    name, packages = document.name or _NO_MAIN, dict[str | None, Package]()
    if manifest.has_main:
        name, packages[None] = _read_main(manifest, context)
    read, others = partial(_read_other, manifest, context, fetch), dict[str, str]()
    for key, entry in document.packages.items():
        stated = entry.name or _name_in_source(entry.source)
        is_here = entry.package_dir and is_package(manifest.resolve(entry.package_dir))
        if (wanted is None or key in wanted) and not (entry.source and stated):
            packages[key] = read(key)
            stated = stated or _name_of(manifest, key, packages[key])
        elif is_here:
            with suppress(InputError):
                packages[key] = read(key)
                stated = stated or packages[key].name
        own = canonicalize_name(stated or key)
        if own in others.values() or (manifest.has_main and own == canonicalize_name(name)):
            hint = '"packages" lists only the others, each once. Check its "package_dir".'
            raise source.error(("packages", key), f"lists {own} a second time", hint)
        others[key] = own
    project = Project(canonicalize_name(name), context, others, manifest.has_main, read, packages)
    _check_known_by_name(manifest, project, wanted)
    return project


def _check_known_by_name(
    manifest: Manifest, project: Project, wanted: Collection[str | None] | None
) -> None:
    """A build of one package alone would take another from the index, if only its files name it."""
    for key, entry in manifest.document.packages.items():
        name = project.others[key]
        if not entry.source or name == canonicalize_name(
            entry.name or _name_in_source(entry.source) or key
        ):
            continue
        for other in map(project.package_of, project.keys.values() if wanted is None else wanted):
            if name in map(requirement_name, [*other.requires, *other.dependencies]):
                message = f"is {name}, which another of the packages requires"
                hint = f'Start it with "{name} @ ".'
                raise manifest.source.error(("packages", key, "source"), message, hint)


def _read_main(manifest: Manifest, context: Path) -> tuple[str, Package]:
    document, source = manifest.document, manifest.source
    folder = _package_folder(manifest, context, ("package_dir",), document.package_dir)
    # A Dockerfile of the project's own may build anything.
    needs_package = _is_built_by_vbuild(manifest, None)
    if needs_package and not is_package(folder):
        raise InputError(
            f"{folder} has no pyproject.toml or setup.py",
            where=source.name,
            hint='Name the package\'s folder in "package_dir".',
        )
    package = read_package(folder)
    name = document.name or package.name
    if not (name or needs_package):
        name = name_of_folder(manifest.root)
    if not name:
        raise source.error(
            ("name",), "the project's name cannot be read from its files", 'Add "name": "mypkg".'
        )
    return name, package


def _package_folder(manifest: Manifest, context: Path, key: Key, relative: str | None) -> Path:
    folder = context if relative is None else manifest.folder(key, relative)
    if not folder.is_relative_to(context):
        hint = 'Set "context" to a folder that holds it.'
        raise manifest.source.error(key, "is outside the context", hint)
    return folder


def _is_built_by_vbuild(manifest: Manifest, key: str | None) -> bool:
    return not all(v.settings.dockerfile for v in manifest.variants if v.package == key)


def _name_in_source(text: str | None) -> str | None:
    if not text:
        return None
    # Few manifests need this, and its imports are slow.
    from vbuild.common.sources import spec

    return spec.parse(text).name or None


def _name_of(manifest: Manifest, key: str, package: Package) -> str | None:
    entry = manifest.document.packages[key]
    name = package.name if entry.package_dir or entry.source else None
    if not name and _is_built_by_vbuild(manifest, key):
        message = "the package's name cannot be read from its files"
        raise manifest.source.error(("packages", key, "name"), message, 'Add "name": "mypkg".')
    return name


def _read_other(manifest: Manifest, context: Path, fetch: Fetch, key: str) -> Package:
    entry, source = manifest.document.packages[key], manifest.source
    if entry.source:
        return _read_fetched(manifest, key, entry.source, fetch(key))
    where = ("packages", key, "package_dir")
    needs_package = _is_built_by_vbuild(manifest, key)
    if entry.package_dir is None and needs_package:
        hint = 'Add the folder of its pyproject.toml or setup.py, or else its "source".'
        raise source.error(where, "is missing", hint)
    folder = _package_folder(manifest, context, where, entry.package_dir)
    if needs_package and not is_package(folder):
        hint = "If it is a submodule, run `git submodule update --init`."
        raise source.error(where, f"{entry.package_dir} has no pyproject.toml or setup.py", hint)
    return read_package(folder)


def _read_fetched(manifest: Manifest, key: str, text: str, top: Path) -> Package:
    from vbuild.common.sources import spec

    folder = top / spec.parse(text).subdirectory
    if not (is_package(folder) and folder.resolve().is_relative_to(top.resolve())):
        near = [path.name for path in sorted(top.glob("*/")) if is_package(path)]
        raise manifest.source.error(
            ("packages", key, "source"),
            "has no pyproject.toml or setup.py",
            f"Name the package's folder after its URL, as in #subdirectory={[*near, 'python'][0]}.",
        )
    return replace(read_package(folder), top=top)
