"""A package of Python alone needs no builder. Its wheel is made on this machine."""

from pathlib import Path

from vbuild.commands.install.installer import Installer
from vbuild.common.protocol.files import content_id, copy_entry, file_digest, only_wheel
from vbuild.common.protocol.inputs import Inputs
from vbuild.core.project.context import read_context
from vbuild.core.project.git import git
from vbuild.core.project.survey import Survey

_SETTINGS = ("pyproject.toml", "setup.py", "setup.cfg")
_FOR_NATIVE_CODE = ("mesonpy", "scikit_build_core", "maturin")


def looks_pure(found: Survey) -> bool:
    package = found.package
    has_cmake = (package.folder / "CMakeLists.txt").exists()
    compiles = has_cmake or package.uses_rust or package.setup_py.extensions or found.uses_torch
    return not (found.languages or compiles or package.backend.startswith(_FOR_NATIVE_CODE))


def build_here(
    top: Path, project: Path, installer: Installer, scratch: Path
) -> tuple[Path, Inputs] | None:
    """Build from a copy of `top`, as backends write into their sources.

    Return the wheel and its inputs, or None if the wheel is not pure after all.
    """
    context, clone = read_context(top, top / "dist"), scratch / "sources"
    if context.revision and context.revision.commit:
        # The backend may take its version and its list of files from git.
        checkout = str(context.repositories[0].folder)
        git(scratch, "clone", "--quiet", "--shared", "--no-checkout", checkout, str(clone))
        git(clone, "reset", "--quiet", context.revision.commit)
        if context.prefix:
            git(clone, "checkout", "--", ".", f":(exclude,literal){context.prefix}", may_fail=True)
    copy, digests = clone / context.prefix, {}
    copy.mkdir(parents=True, exist_ok=True)
    for name in context.files:
        if (path := top / name).is_symlink() or path.is_file():
            copy_entry(path, copy, name)
        if path.is_file():
            digests[name] = content_id(file_digest(path if path.is_symlink() else copy / name))
    installer.build_wheel(copy / project.relative_to(top), scratch / "wheel")
    wheel = only_wheel(scratch / "wheel")
    settings = [(project.relative_to(top) / name).as_posix() for name in _SETTINGS]
    read = [name for name in settings if name in digests]
    return (wheel, Inputs(digests, read, [])) if wheel.name.endswith("-any.whl") else None
