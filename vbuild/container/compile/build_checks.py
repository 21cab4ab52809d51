"""The checks that hold the wheel against what its compile step saw.

Their findings are kept beside the wheel, so a cached build gets the same verdict.
"""

import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from packaging.version import Version

from vbuild.common.wheelcheck.findings import PASS_GPUS, Finding
from vbuild.common.wheelcheck.tags import version_of
from vbuild.container.compile import observing
from vbuild.container.compile.calls import Calls
from vbuild.container.compile.fresh_build import FreshBuild
from vbuild.container.compile.observing import notes

# ELF, as in a cubin; a fatbin; a static library; WebAssembly.
_COMPILED = (b"\x7fELF", b"\x50\xed\x55\xba", b"!<ar", b"\0asm")
_NATIVE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".pyx", ".rs", ".f", ".f90")
_MODULE = re.compile(r"\.(cpython-[\w-]+|abi3)\.so$")
_NAME_A_PROCESSOR = (
    "Name the oldest processor that you support, as in -march=x86-64-v2, or turn the project's "
    "option off."
)
_BUILD_TOOLS = {"cmake", "meson", "cargo", "ninja", "make"}
# Native sources in these folders are usually not a part of the package.
_NOT_SHIPPED = re.compile(
    r"(^|/)(tests?|testing|docs?|examples?|benchmarks?|scripts|tools|\.[^/]*)/"
)


def check_build(
    build: FreshBuild, calls: Calls, wheel: Path, *, is_foreign: bool
) -> Iterator[Finding]:
    for flag, source in calls.native_flags.items():
        yield Finding(
            "native-cpu",
            f"{source} was compiled with {flag}, so it may not run on other hardware than the "
            "builder's",
            PASS_GPUS if flag.startswith(("-arch", "--gpu")) else _NAME_A_PROCESSOR,
        )

    if wheel.name.endswith("-any.whl") and not is_foreign:
        yield from _check_pure_wheel(build, calls, wheel)
    elif why := _why_prebuilt(calls, wheel, is_foreign):
        yield Finding(
            "prebuilt",
            why,
            "Some setup.py files download a released wheel unless a variable forces a build: look "
            'for one, and set it in "env".',
        )

    version = Version(version_of(wheel.name))
    # Without a tag, tools make up 0.0.1, 0.1.dev5 and the like. 0.0.0 has a check of its own.
    is_made_up = version.release[:2] == (0, 0) or (version.minor == 1 and version.is_devrelease)
    if is_made_up and not version.major and any(version.release) and _lacked_tags(build, version):
        yield Finding(
            "version",
            f"its version is {version}, and the build asked git, which has no tags here",
            "Build with `vbuild build` in a git checkout, after `git fetch --unshallow --tags` if "
            "it is shallow. Or set VBUILD_VERSION.",
        )


def was_packed_elsewhere(build: FreshBuild, built: Path) -> bool:
    """startup_hook.py keeps setuptools from compressing, so a compressed wheel is not its work."""
    if not build.settings.backend.startswith("setuptools"):
        return False
    # The repair reports a file that is no wheel.
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(built) as archive:
        return any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist())
    return False


def _why_prebuilt(calls: Calls, wheel: Path, is_foreign: bool) -> str | None:
    if not calls.has_compiled:
        return "the build called no compiler, so no binary in the wheel was built from the sources"
    if is_foreign:
        return "setup.py handed over a wheel that this build did not pack"
    with zipfile.ZipFile(wheel) as archive:
        modules = [name for name in archive.namelist() if _MODULE.search(name)]
    if modules and not calls.has_linked_library:
        return f"the build linked no library, so {modules[0]} was not built from the sources"
    return None


def _check_pure_wheel(build: FreshBuild, calls: Calls, wheel: Path) -> Iterator[Finding]:
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        for name in names:
            with archive.open(name) as member:
                if name.endswith(".ptx") or member.read(4) in _COMPILED:
                    return
    source = _native_source(build)
    if calls.has_compiled:
        message = "the build called a compiler, but the wheel is pure Python"
    # A package that compiles its sources on its users' machines ships them.
    elif source and not any(name.endswith(_NATIVE_SUFFIXES) for name in names):
        message = f"the project has {source}, but the wheel is pure Python"
    else:
        return
    has_read = any(path.endswith(_NATIVE_SUFFIXES) for path in observing.files_read(build.session))
    ran_a_tool = not _BUILD_TOOLS.isdisjoint(notes(build.session, observing.PROGRAM))
    hint = "The build probably skipped an optional extension: --progress plain shows why."
    is_certain = calls.has_compiled or has_read or ran_a_tool
    yield Finding("contents", message, hint, is_risk=not is_certain)


def _native_source(build: FreshBuild) -> str:
    """Return one of the package's sources that a build should compile, or "" if it has none."""
    folder = os.path.normpath(f"/{build.settings.package_dir}/x")[1:-1]
    sources = build.workspace.state.files
    inside = (name.removeprefix(folder) for name in sources if name.startswith(folder))
    names = [name for name in inside if not _NOT_SHIPPED.search(name)]
    # A CUDA extension's package is often meant to be pure Python without CUDA.
    if build.settings.may_be_pure or any(name.endswith(".cu") for name in names):
        return ""
    return min((name for name in names if name.endswith(_NATIVE_SUFFIXES)), default="")


def _lacked_tags(build: FreshBuild, version: Version) -> bool:
    """Whether the build ran git where there are no tags, and no source states the version."""
    asked_git = "git" in notes(build.session, observing.PROGRAM)
    if build.run.version or not (asked_git and build.workspace.checkout.lacks_tags):
        return False
    number = re.escape(version.public)
    stated = re.compile(rf"""(?mi)(^v?|["']v?|version\W+){number}(["'\s)]|$)""".encode())
    tree, sources = build.workspace.tree, build.workspace.state.files
    read = map(Path, notes(build.session, observing.READ_BY_BACKEND, observing.BACKEND))
    paths = (path for path in read if str(path.relative_to(tree)) in sources and path.is_file())
    return not any(p.stat().st_size < 2**20 and stated.search(p.read_bytes()) for p in paths)
