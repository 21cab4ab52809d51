"""Read a project's source tree for its name, its build backend and its build requirements."""

import codecs
import configparser
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from vbuild.core.errors import InputError
from vbuild.core.project.context import read_context
from vbuild.core.project.requirements import check_public, requirement_name
from vbuild.core.project.setup_py import SetupPy
from vbuild.core.text import read_bytes, read_text, shown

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
    top: Path | None = None
    """The folder into which its "source" was fetched, if it has one."""

    def with_short_paths(self, text: str) -> str:
        """Name the files of a fetched source from its top, and not by their place in the cache."""
        return text.replace(f"{shown(self.top)}/", "") if self.top else text

    def table(self, *key: str) -> dict[str, Any]:
        return _table(self.pyproject, *key)

    def needs(self, name: str) -> bool:
        """Whether the build requires a distribution, or its setup.py imports it."""
        required = name in map(requirement_name, self.requires)
        return required or name.replace("-", "_") in self.setup_py.imports

    @property
    def dependencies(self) -> list[str]:
        """The dependencies that can be read without running the project."""
        listed = self.table("project").get("dependencies")
        listed = listed or self.setup_py.argument("install_requires")
        listed = listed or (self.setup_cfg("install_requires") or "").strip().splitlines()
        return [line for line in as_list(listed) if isinstance(line, str)]

    def dependencies_of(self, extra: str) -> list[str]:
        """Return the dependencies of an extra, or those of the package itself for ""."""
        if not extra:
            return self.dependencies
        optional = self.table("project", "optional-dependencies").items()
        lists = [
            own for name, own in optional if canonicalize_name(name) == canonicalize_name(extra)
        ]
        return [str(line) for own in lists for line in as_list(own)]

    @property
    def uses_rust(self) -> bool:
        backends = self.needs("maturin") or self.needs("setuptools-rust")
        return backends or (self.folder / "Cargo.toml").exists()

    @cached_property
    def has_cuda_sources(self) -> bool:
        return any(name.endswith(".cu") for name in read_context(self.folder).files)

    @property
    def uses_cmake(self) -> bool:
        # A build.rs or an in-tree backend may call CMake, and the builder image's is too old.
        unknown = self.uses_rust or bool(self.backend_path)
        backends = self.needs("scikit-build-core") or self.needs("scikit-build") or unknown
        return backends or (self.folder / "CMakeLists.txt").exists() or self.setup_py.names("cmake")

    def metadata(self, project_key: str, setup_key: str, header: str) -> str | None:
        """Read a metadata field from whichever file states it, without running the project."""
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

        fields, _ = parse_email(path.read_text("utf-8", "replace"))
        found = fields.get(header.lower().replace("-", "_"))
        return found.strip() if isinstance(found, str) else None


@dataclass(frozen=True)
class Project:
    name: str
    """The normalised distribution name, by which its caches are known."""
    context: Path
    others: Mapping[str, str]
    """The normalised name of each entry of "packages"."""
    has_main: bool
    read: Callable[[str], Package]
    packages: dict[str | None, Package]
    """Those that have been read. A package that nothing needs is never looked at."""

    def name_of(self, key: str | None) -> str:
        """Return a package's name. `key` is a key of "packages", or None for the main package."""
        return self.others[key] if key else self.name

    def package_of(self, key: str | None) -> Package:
        if key and key not in self.packages:
            self.packages[key] = self.read(key)
        return self.packages[key]

    def context_of(self, key: str | None) -> Path:
        """Return the folder whose files a package's build gets."""
        return self.package_of(key).top or self.context

    @property
    def keys(self) -> dict[str, str | None]:
        """Each package's key, by its distribution's name."""
        return {self.name_of(key): key for key in (None, *self.others) if key or self.has_main}

    def is_main(self, name: str) -> bool:
        return self.has_main and name == self.name


def _table(data: Any, *key: str) -> dict[str, Any]:
    for part in key:
        data = data.get(part) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def as_list(value: Any) -> list[Any]:
    """Return a value from a project's files if it is a list, and otherwise an empty one."""
    return value if isinstance(value, list) else []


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
    if path.exists() and read_bytes(path, limit_mb=4).startswith(codecs.BOM_UTF8):
        raise InputError(
            "starts with a byte order mark, which pip and the build backends cannot read",
            where=shown(path),
            hint='Save it as "UTF-8", not as "UTF-8 with BOM".',
        )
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
