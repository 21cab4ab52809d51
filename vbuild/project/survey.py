"""What `vbuild init` can tell about a project by reading it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from vbuild.errors import InputError
from vbuild.project import Package, is_package, read_package
from vbuild.project.context import read_context

_LANGUAGES = {"CUDA": (".cu",), "C++": (".cc", ".cpp", ".cxx"), "C": (".c",), "Rust": (".rs",)}
_NOT_SHIPPED = re.compile(r"tests?|testing|docs?|examples?|benchmarks?|scripts|tools|\..*")
_SOURCE_ROOTS = ("src", "python", "lib", ".")


@dataclass(frozen=True)
class Survey:
    package: Package
    languages: list[str]
    uses_torch: bool
    torch_versions: SpecifierSet
    pythons: SpecifierSet
    imports: list[str]


def survey(root: Path) -> Survey:
    package = read_package(_package_folder(root))
    files = [PurePosixPath(name) for name in read_context(root, root / "dist").files]
    suffixes = {path.suffix for path in files if not _NOT_SHIPPED.fullmatch(path.parts[0])}
    requires = [*package.requires, *_dependencies(package)]
    torch = [wanted for wanted in _parsed(requires) if wanted.name.lower() == "torch"]
    return Survey(
        package,
        [name for name, own in _LANGUAGES.items() if suffixes.intersection(own)],
        package.needs("torch"),
        torch[0].specifier if torch else SpecifierSet(),
        _requires_python(package),
        _import_names(package),
    )


def _package_folder(root: Path) -> Path:
    def builds(folder: Path) -> bool:
        # A pyproject.toml may hold nothing but the settings of tools.
        tables = read_package(folder).pyproject.keys() if is_package(folder) else ()
        return (folder / "setup.py").is_file() or bool({"build-system", "project"} & {*tables})

    if builds(root):
        return root
    tops = [top for top in root.glob("*/") if not _NOT_SHIPPED.fullmatch(top.name)]
    near = (path for top in tops for depth in ("", "*/") for path in top.glob(f"{depth}[ps]*.*"))
    folders = sorted({path.parent for path in near if path.name in ("pyproject.toml", "setup.py")})
    found = list(filter(builds, folders))
    if len(found) == 1:
        return found[0]
    names = ", ".join(str(folder.relative_to(root)) for folder in found)
    raise InputError(
        f"holds several packages: {names}" if found else "has no pyproject.toml or setup.py",
        where=str(root),
        hint="Run `vbuild init` in the folder of the package that you want to build.",
    )


def _dependencies(package: Package) -> list[str]:
    listed = package.table("project").get("dependencies")
    listed = listed or package.setup_py.argument("install_requires")
    return [line for line in listed if isinstance(line, str)] if isinstance(listed, list) else []


def _parsed(lines: Sequence[str]) -> Iterator[Requirement]:
    for line in lines:
        try:
            yield Requirement(line)
        except InvalidRequirement:
            continue


def _requires_python(package: Package) -> SpecifierSet:
    text = package.metadata("requires-python", "python_requires", "Requires-Python") or ""
    try:
        return SpecifierSet(text)
    except InvalidSpecifier as error:
        raise InputError(
            f'requires-python, "{text}", is not a range of versions',
            where=str(package.folder),
            hint='Write it as ">=3.10".',
        ) from error


def _import_names(package: Package) -> list[str]:
    """Only those that are sure: a wrong one would fail every build."""
    if isinstance(stated := package.table("project").get("import-names"), list) and stated:
        return [name.partition(";")[0].strip() for name in stated if isinstance(name, str)]
    if isinstance(module := package.table("tool", "maturin").get("module-name"), str):
        return [module.partition(".")[0]]
    found = {
        (root, path.parent.name)
        for root in _SOURCE_ROOTS
        for path in (package.folder / root).glob("*/__init__.py")
        if path.parent.name.isidentifier() and not _NOT_SHIPPED.fullmatch(path.parent.name)
    }
    own = re.sub(r"[-.]", "_", package.name or "").lower()
    namesakes = {name for _, name in found if name.lower() == own}
    listed = package.setup_py.argument("packages")
    tops = {str(name).partition(".")[0] for name in listed} if isinstance(listed, list) else set()
    extensions = {name for name in package.setup_py.extensions if name.lower() == own}
    in_src = {name for root, name in found if root == "src"}
    sure = namesakes or extensions or tops & {name for _, name in found}
    return sorted(sure or (in_src if len(in_src) == 1 else ()))
