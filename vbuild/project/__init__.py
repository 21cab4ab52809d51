"""What the source tree is: its name, its backend and what that needs."""

import configparser
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from vbuild.errors import InputError
from vbuild.manifest import Manifest
from vbuild.project.requirements import check_public, requirement_name
from vbuild.project.setup_py import SetupPy
from vbuild.text import read_text, shown

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_LEGACY_BACKEND = "setuptools.build_meta:__legacy__"
_LEGACY_REQUIRES = ["setuptools>=40.8.0"]


@dataclass(frozen=True)
class Package:
    """A folder that a PEP 517 frontend could build."""

    folder: Path
    pyproject: dict[str, Any]
    setup_py: SetupPy
    backend: str
    backend_path: list[str]
    requires: list[str]

    def table(self, *key: str) -> dict[str, Any]:
        return _table(self.pyproject, *key)

    def needs(self, name: str) -> bool:
        """Whether the build requires a distribution, or its setup.py imports it."""
        required = name in map(requirement_name, self.requires)
        return required or name.replace("-", "_") in self.setup_py.imports

    @property
    def dependencies(self) -> list[str]:
        """Those that are written out."""
        listed = self.table("project").get("dependencies")
        listed = listed or self.setup_py.argument("install_requires")
        listed = listed or (self.setup_cfg("install_requires") or "").strip().splitlines()
        return (
            [line for line in listed if isinstance(line, str)] if isinstance(listed, list) else []
        )

    @property
    def uses_rust(self) -> bool:
        backends = self.needs("maturin") or self.needs("setuptools-rust")
        return backends or (self.folder / "Cargo.toml").exists()

    @property
    def uses_cmake(self) -> bool:
        # A build.rs or a backend of the project's own may call it, and a builder's is too old.
        unknown = self.uses_rust or bool(self.backend_path)
        backends = self.needs("scikit-build-core") or self.needs("scikit-build") or unknown
        return backends or (self.folder / "CMakeLists.txt").exists() or self.setup_py.names("cmake")

    def metadata(self, project_key: str, setup_key: str, header: str) -> str | None:
        """A piece of metadata from wherever it is written out, without running the project."""
        found = self.table("project").get(project_key) or self.setup_py.argument(setup_key)
        found = found or self.setup_cfg(setup_key) or self._pkg_info(header)
        return found if isinstance(found, str) else None

    @property
    def name(self) -> str | None:
        name = self.metadata("name", "name", "Name") or self.table("tool", "poetry").get("name")
        if not name and self.backend == "maturin":
            name = _table(read_toml(self.folder / "Cargo.toml"), "package").get("name")
        return name if isinstance(name, str) and re.fullmatch(r"[\w.-]+", name, re.ASCII) else None

    def setup_cfg(self, key: str) -> str | None:
        path, parser = self.folder / "setup.cfg", configparser.ConfigParser(interpolation=None)
        try:
            parser.read_string(read_text(path) if path.exists() else "", shown(path))
        except configparser.Error as error:
            raise InputError(error.message, hint="Correct the file.") from error
        return next(
            (parser[s][key] for s in ("metadata", "options") if parser.has_option(s, key)), None
        )

    def _pkg_info(self, header: str) -> str | None:
        path = self.folder / "PKG-INFO"
        if not path.exists():
            return None
        # Few builds get here, and this import is slow.
        from packaging.metadata import parse_email

        found = parse_email(path.read_text("utf-8", "replace"))[0].get(
            header.lower().replace("-", "_")
        )
        return found.strip() if isinstance(found, str) else None


@dataclass(frozen=True)
class Project:
    name: str
    """The normalised distribution name, by which its caches are known."""
    context: Path
    package: Package


def _table(data: Any, *key: str) -> dict[str, Any]:
    for part in key:
        data = data.get(part) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, limit_mb=4)) if path.exists() else {}
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"not valid TOML: {error}", where=shown(path), hint="Correct the file."
        ) from error


def is_package(folder: Path) -> bool:
    return (folder / "pyproject.toml").is_file() or (folder / "setup.py").is_file()


def read_package(folder: Path) -> Package:
    path = folder / "pyproject.toml"
    pyproject = read_toml(path)
    system = _table(pyproject, "build-system")
    backend = system.get("build-backend", _LEGACY_BACKEND)
    lists = system.get("backend-path", []), system.get("requires", _LEGACY_REQUIRES)
    if not isinstance(backend, str) or not all(
        isinstance(value, list) and all(isinstance(item, str) for item in value) for value in lists
    ):
        raise InputError(
            "has a value of the wrong kind",
            where=f"{shown(path)}: [build-system]",
            hint='"requires" and "backend-path" are lists of strings, "build-backend" is a string.',
        )
    for requirement in lists[1]:
        check_public(requirement, shown(path))
    return Package(folder, pyproject, SetupPy(folder / "setup.py"), backend, *lists)


def name_of_folder(folder: Path) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", folder.name).strip("-") or "project"


def read_project(manifest: Manifest) -> Project:
    document, source = manifest.document, manifest.source
    context = folder = manifest.folder(("context",), document.context)
    if document.package_dir is not None:
        folder = manifest.folder(("package_dir",), document.package_dir)
        if not folder.is_relative_to(context):
            raise source.error(("package_dir",), "is outside the context", 'Widen "context".')
    # A Dockerfile of the project's own may build anything.
    needs_package = not all(variant.settings.dockerfile for variant in manifest.variants)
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
    return Project(canonicalize_name(name), context, package)
