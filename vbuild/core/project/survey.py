"""What `vbuild init` can tell about a project by reading it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from vbuild.common import dependencies
from vbuild.core.errors import InputError
from vbuild.core.project import Package, as_list, read_package
from vbuild.core.project.context import read_context
from vbuild.core.project.habits import Habits, cmake, gpus, setup_script
from vbuild.core.project.requirements import requirement_name
from vbuild.core.project.workspace import builds
from vbuild.core.text import read_text

_LANGUAGES = {
    "CUDA": (".cu",),
    "C++": (".cc", ".cpp", ".cxx"),
    "C": (".c",),
    "Rust": (".rs",),
    "Cython": (".pyx",),
}
_WITH_INCLUDES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".h", ".hpp", ".cuh")
_TORCH_INCLUDE = re.compile(rb'#\s*include\s*[<"]((?:torch|ATen|c10)/[^>"]+)')
_STABLE_HEADERS = (
    b"torch/csrc/stable/",
    b"torch/headeronly/",
    b"torch/csrc/inductor/aoti_torch/c/",
)
# Modules that setup.py files often import. Other imports are ignored.
_BUILD_MODULES = (
    *("cffi", "cython", "nanobind", "numpy", "packaging", "psutil", "pybind11", "versioneer"),
    *("wheel", "setuptools_rust", "setuptools_scm", "skbuild"),
)
_NOT_SHIPPED = re.compile(r"tests?|testing|docs?|examples?|benchmarks?|scripts|tools|\..*")
_SOURCE_ROOTS = ("src", "python", "lib", ".")


@dataclass(frozen=True)
class Survey:
    package: Package
    languages: list[str]
    uses_torch: bool
    torch_requirements: list[Requirement]
    on_stable_torch_abi: bool
    pythons: SpecifierSet
    imports: list[str]
    undeclared_requirements: list[str]
    habits: Habits

    @property
    def setup(self) -> str:
        """The "setup" that the package's dependencies need."""
        # mpi4py neither builds nor imports without an MPI, which its users bring themselves.
        needs_mpi = "mpi4py" in map(requirement_name, self.package.dependencies)
        return "uv pip install mpich" if needs_mpi else ""

    def torch_versions(self, pythons: Sequence[str], arch: str) -> SpecifierSet:
        """What all of the project's requirements on torch allow, on these targets."""
        specifiers = [
            # The variant decides the label, such as +cu129.
            str(specifier).partition("+")[0]
            for wanted in self.torch_requirements
            if any(_applies(wanted, python.rstrip("t"), arch) for python in pythons)
            for specifier in wanted.specifier
        ]
        return SpecifierSet(",".join(specifiers))


def _applies(wanted: Requirement, python: str, arch: str) -> bool:
    linux = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}
    target = {
        "python_version": python,
        "python_full_version": f"{python}.0",
        "platform_machine": arch,
    }
    try:
        return not wanted.marker or wanted.marker.evaluate({**linux, **target})
    except (UndefinedComparison, UndefinedEnvironmentName):
        return True


def survey(root: Path) -> Survey:
    package = read_package(_package_folder(root))
    files = [PurePosixPath(name) for name in read_context(root, root / "dist").files]
    shipped = [root / path for path in files if not _NOT_SHIPPED.fullmatch(path.parts[0])]
    suffixes = {path.suffix for path in shipped}
    languages = [name for name, own in _LANGUAGES.items() if suffixes.intersection(own)]
    on_torch = _torch_requirements(package)
    # A setup.py that only calls CMake need neither import torch nor declare it for the build.
    finds_torch = on_torch and package.uses_cmake and cmake.finds_torch(shipped)
    uses_torch = package.needs("torch") or bool(finds_torch)
    habits = Habits()
    setup_script.read(package, habits)
    cmake.read(package, shipped, habits)
    gpus.read(package, shipped, habits)
    return Survey(
        package,
        languages,
        uses_torch,
        on_torch,
        uses_torch and _on_stable_abi(path for path in shipped if path.suffix in _WITH_INCLUDES),
        _requires_python(package),
        _import_names(package),
        undeclared_requirements(package, languages),
        habits,
    )


def _package_folder(root: Path) -> Path:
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
        hint="Run `vbuild init` in the folder of the package that you want to build."
        + ' The manifest\'s "packages" can add others.' * bool(found),
    )


def _torch_requirements(package: Package) -> list[Requirement]:
    named = package.table("tool", "setuptools", "dynamic", "dependencies").get("file", [])
    names = [named] if isinstance(named, str) else list(as_list(named))
    names += ["requirements.txt"] if package.setup_py.mentions("requirements.txt") else []
    lines = [*package.requires, *package.dependencies]
    for name in names:
        if (path := package.folder / str(name)).is_file():
            lines += [line.partition(" #")[0] for line in read_text(path, limit_mb=4).splitlines()]
    requirements = filter(None, (dependencies.parse(line.removesuffix("\\")) for line in lines))
    return [wanted for wanted in requirements if wanted.name.lower() == "torch"]


def _on_stable_abi(sources: Iterable[Path]) -> bool:
    """Whether the sources include torch's stable headers, and none of its others."""
    includes = {
        found
        for path in sources
        if path.is_file()
        for found in _TORCH_INCLUDE.findall(path.read_bytes())
    }
    return bool(includes) and all(name.startswith(_STABLE_HEADERS) for name in includes)


def undeclared_requirements(package: Package, languages: Sequence[str]) -> list[str]:
    """Return the build's undeclared requirements, which go unnoticed without build isolation."""
    modules = {*package.setup_py.imports}
    if "Cython" in languages and package.backend.startswith("setuptools"):
        modules.add("cython")
    required = set(map(requirement_name, package.requires))
    undeclared = []
    for module in _BUILD_MODULES:
        name = "scikit-build" if module == "skbuild" else module.replace("_", "-")
        is_local = any((package.folder / f"{module}{end}").exists() for end in ("", ".py"))
        if module in modules and name not in required and not is_local:
            undeclared.append(name)
    return undeclared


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
    """Return only the import names that are certain, as a wrong one would fail every build."""
    if stated := as_list(package.table("project").get("import-names")):
        return [name.partition(";")[0].strip() for name in stated if isinstance(name, str)]
    if isinstance(module := package.table("tool", "maturin").get("module-name"), str):
        return [module.partition(".")[0]]
    shipped = package.table("tool", "scikit-build", "wheel").get("packages")
    folders = [package.folder / str(name) for name in as_list(shipped)]
    if names := [folder.name for folder in folders if (folder / "__init__.py").is_file()]:
        return names
    found = {
        (root, path.parent.name)
        for root in _SOURCE_ROOTS
        for path in (package.folder / root).glob("*/__init__.py")
        if path.parent.name.isidentifier() and not _NOT_SHIPPED.fullmatch(path.parent.name)
    }
    own = re.sub(r"[-.]", "_", package.name or "").lower()
    namesakes = {name for _, name in found if name.lower() == own}
    listed = package.setup_py.argument("packages")
    tops = {str(name).partition(".")[0] for name in as_list(listed)}
    extensions = {name for name in package.setup_py.extensions if name.lower() == own}
    in_src = {name for root, name in found if root == "src"}
    sure = namesakes or extensions or tops & {name for _, name in found}
    return sorted(sure or (in_src if len(in_src) == 1 else ()))
