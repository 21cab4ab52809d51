"""Prepare a copy of the sources for tests, so that imports find the installed package."""

from __future__ import annotations

import csv
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from vbuild.common.protocol.files import remove, walk

_TEST_FILE = re.compile(
    r"(.*/)?(_?tests?/.*|testing/.*|conftest\.py|tests?\.py|test_[^/]*\.py|[^/]*_tests?\.py)"
)
# An import must resolve to the installed path, even if the current folder links to the package.
_FINDER = """import sys
from importlib.machinery import PathFinder

class Installed:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, [{site!r}]) if name in {names!r} else None

sys.meta_path.insert(0, Installed)
"""


def hide_sources(tree: Path, package_dirs: Mapping[str, str], site: Path) -> list[str]:
    """Remove the sources that would shadow an installed package, and return the removed paths.

    `package_dirs` has each package's folder by name. A folder with tests in it is replaced by a
    link to the installed package instead.
    """
    linked, removed = [], []
    installed = {
        tree / folder: files
        for name, folder in package_dirs.items()
        if (files := _installed_files(site, name))
    }
    packages = [tree / folder for folder in package_dirs.values()]
    shadows = (path for own in installed for path in _shadows(tree, own, installed[own], packages))
    for path in shadows:
        has_tests = _add_tests(path, site / path.name)
        remove(path)
        if has_tests:
            path.symlink_to(site / path.name)
            linked.append(path.name)
        else:
            removed.append(os.path.relpath(path, tree))
    if linked:
        (site / "vbuild_installed.py").write_text(_FINDER.format(site=str(site), names=linked))
        (site / "vbuild_installed.pth").write_text("import vbuild_installed\n")
    return removed


def hint_for(command: str, removed: list[str]) -> str:
    """Return a hint for a failed command that names a removed folder, or else ""."""
    named = next((name for name in removed if f"{name}/" in command), None)
    if not named:
        return ""
    return (
        f"The command's copy of the sources has no {named}/: it was removed, so that imports find "
        "the installed wheel."
    )


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _installed_files(site: Path, name: str) -> list[str]:
    """Return a package's files relative to `site`, or an empty list if it is not installed."""
    for info in site.glob("*.dist-info"):
        if _normal(info.stem.rpartition("-")[0]) == _normal(name):
            return [row[0] for row in csv.reader((info / "RECORD").read_text("utf-8").splitlines())]
    return []


def _shadows(tree: Path, package: Path, installed: list[str], every: list[Path]) -> Iterator[Path]:
    """The sources that an import could find in place of the installed files."""
    for top in sorted({Path(name).parts[0] for name in installed} - {"test", "tests", ".."}):
        for folder in dict.fromkeys((tree, package, package / "src", package / "python")):
            # Keep a folder of that name if it contains a project, as the outer `mypkg/mypkg` does.
            holds_package = any(other.is_relative_to(folder / top) for other in every)
            if os.path.lexists(folder / top) and not holds_package:
                yield folder / top


def _add_tests(source: Path, installed: Path) -> bool:
    """Copy a package's in-tree tests into its installed copy. Return whether it has any.

    This runs after the import checks, so it cannot hide a file that the wheel lacks.
    """
    is_folder = source.is_dir() and not source.is_symlink()
    names = [name for name in walk(source) if _TEST_FILE.fullmatch(name)] if is_folder else []
    for name in names:
        if not os.path.lexists(installed / name):
            (installed / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / name, installed / name, follow_symlinks=False)
    return bool(names)
