"""The members of a uv workspace."""

from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from vbuild.common.dependencies import follow
from vbuild.core.errors import InputError
from vbuild.core.project import Package, as_list, is_package, read_package
from vbuild.core.text import shown


@dataclass(frozen=True)
class Workspace:
    root: Path
    members: dict[str, Package]
    """The members that can be built, by name."""

    def required_by(self, package: Package) -> list[str]:
        """Return the members that a package requires, directly or indirectly."""
        lines = {name: [*own.requires, *own.dependencies] for name, own in self.members.items()}
        reached = follow(
            [*package.requires, *package.dependencies], lambda name, _: lines.get(name, [])
        )
        found = dict.fromkeys(one.name for one in reached if one.name in self.members)
        return [name for name in found if self.members[name].folder != package.folder]


def builds(folder: Path) -> bool:
    """Whether a folder can be built. Its pyproject.toml may hold only tool settings."""
    if not is_package(folder):
        return False
    tables = read_package(folder).pyproject.keys()
    return (folder / "setup.py").is_file() or bool({"build-system", "project"} & tables)


def find_workspace(start: Path) -> Workspace | None:
    """Return the workspace that has `start` as its root or as a member, if there is one."""
    for root in (start, *start.parents):
        if (root / "pyproject.toml").is_file():
            package = read_package(root)
            if "workspace" in package.table("tool", "uv"):
                found = _read(package)
                folders = [root, *(member.folder for member in found.members.values())]
                return found if start in folders else None
        if (root / ".git").exists():
            break
    return None


def _read(top: Package) -> Workspace:
    def folders(key: str) -> set[Path]:
        listed = top.table("tool", "uv", "workspace").get(key)
        globs = [Path(str(glob)) for glob in as_list(listed)]
        inside = (glob for glob in globs if glob.parts and not glob.is_absolute())
        try:
            return {path.resolve() for glob in inside for path in top.folder.glob(str(glob))}
        except ValueError as error:
            where = f"{shown(top.folder / 'pyproject.toml')}: [tool.uv.workspace] {key}"
            raise InputError(str(error), where=where, hint="Correct the glob.") from error

    members = sorted(folders("members") - folders("exclude") - {top.folder.resolve()})
    # As in uv, a root without a build system is not a package itself.
    if "build-system" in top.pyproject or (top.folder / "setup.py").exists():
        members.insert(0, top.folder)
    packages = map(read_package, filter(builds, members))
    wanted = (own for own in packages if own.table("tool", "uv").get("package") is not False)
    return Workspace(top.folder, {canonicalize_name(own.name): own for own in wanted if own.name})
