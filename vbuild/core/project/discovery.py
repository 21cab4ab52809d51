"""Whether setuptools would take a folder of rendered files for one of the project's packages."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from vbuild.core.project import Package, as_list
from vbuild.core.text import shown

# The top-level names that setuptools' automatic discovery passes over in a flat layout.
_NEVER_A_PACKAGE = {
    *("ci", "bin", "debian", "doc", "docs", "documentation", "manpages", "news", "newsfragments"),
    *("changelog", "test", "tests", "unit_test", "unit_tests", "example", "examples", "scripts"),
    *("tools", "util", "utils", "python", "build", "dist", "venv", "env", "requirements", "tasks"),
    *("fabfile", "site_scons", "benchmark", "benchmarks", "exercise", "exercises", "htmlcov"),
}


def changes_own_wheel(package: Package, folder: Path) -> str | None:
    """Describe how the folder would change the project's wheel, or return None if it would not."""
    if not package.backend.startswith("setuptools.") or package.folder not in folder.parents:
        return None
    parts = folder.relative_to(package.folder).parts
    top = shown(package.folder / parts[0])
    is_candidate = parts[0].isidentifier() and not parts[0].startswith("_")
    if is_candidate and parts[0] not in _NEVER_A_PACKAGE and _discovers_flat_layout(package):
        return f"setuptools' automatic discovery would take {top} for a package"
    if _finds_as_namespace(package, parts) and _ships_data_files(package):
        return f"setuptools would put the files of {top} into the wheel"
    return None


def _discovers_flat_layout(package: Package) -> bool:
    """Whether setuptools guesses the packages: the project names none and has no `src` folder."""
    table = package.table("tool", "setuptools")
    keys = ["packages", "py_modules", "package_dir"]
    if not package.table("project"):
        keys.append("ext_modules")
    named = any(
        key.replace("_", "-") in table or package.setup_py.mentions(key) or package.setup_cfg(key)
        for key in keys
    )
    return not named and not (package.folder / "src").is_dir()


def _finds_as_namespace(package: Package, parts: tuple[str, ...]) -> bool:
    """Whether `[tool.setuptools.packages.find]` takes the folder. It needs no __init__.py."""
    find = package.table("tool", "setuptools", "packages").get("find")
    if not isinstance(find, dict) or find.get("namespaces") is False:
        return False

    def matches(patterns: Any) -> bool:
        return any(fnmatchcase(".".join(parts), str(pattern)) for pattern in as_list(patterns))

    searched = find.get("where", ["."]) in (["."], [""], ["./"]) and "." not in "".join(parts)
    return searched and matches(find.get("include", ["*"])) and not matches(find.get("exclude"))


def _ships_data_files(package: Package) -> bool:
    table = package.table("tool", "setuptools")
    from_git = package.needs("setuptools-scm") and table.get("include-package-data") is not False
    return from_git or "*" in package.table("tool", "setuptools", "package-data")
