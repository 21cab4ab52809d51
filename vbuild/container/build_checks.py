"""The checks that hold the wheel against what its compile step saw.

They run in the repair step, whose result is cached with the wheel. So a cached build gets the same
verdict.
"""

import zipfile
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from vbuild.container.handover import NATIVE_SUFFIXES, Handover
from vbuild.wheelcheck.findings import Finding
from vbuild.wheelcheck.tags import version_of

# ELF, as in a cubin; a fatbin; a static library; WebAssembly.
_COMPILED = (b"\x7fELF", b"\x50\xed\x55\xba", b"!<ar", b"\0asm")


def check_build(handover: Handover, wheel: Path) -> Iterator[Finding]:
    for flag, source in handover.native_flags.items():
        yield Finding(
            "native-cpu",
            f"{source} was compiled with {flag}, so it may not run on other hardware than the "
            "builder's",
            "Name the oldest processor that you support, as in -march=x86-64-v2, or turn the "
            "project's option off.",
        )

    if wheel.name.endswith("-any.whl"):
        yield from _check_pure_wheel(handover, wheel)
    elif not handover.called_compiler:
        yield Finding(
            "prebuilt",
            "the build called no compiler, so no binary in the wheel was built from the sources",
            "Some setup.py files download a released wheel unless a variable forces a build: look "
            'for one, and set it in "env".',
        )

    version = Version(version_of(wheel.name))
    # Without a tag, tools make up 0.0.1, 0.1.dev5 and the like. 0.0.0 has a check of its own.
    is_made_up = version.release[:2] == (0, 0) or (version.minor == 1 and version.is_devrelease)
    if handover.lacked_tags and is_made_up and not version.major and any(version.release):
        yield Finding(
            "version",
            f"its version is {version}, and the build asked git, which has no tags here",
            "Build with `vbuild build` in a git checkout, after `git fetch --unshallow --tags` if "
            "it is shallow. Or set VBUILD_VERSION.",
        )


def _check_pure_wheel(handover: Handover, wheel: Path) -> Iterator[Finding]:
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        for name in names:
            with archive.open(name) as member:
                if name.endswith(".ptx") or member.read(4) in _COMPILED:
                    return
    if handover.called_compiler:
        message = "the build called a compiler, but the wheel is pure Python"
    # A package that compiles its sources on its users' machines ships them.
    elif handover.native_source and not any(name.endswith(NATIVE_SUFFIXES) for name in names):
        message = f"the project has {handover.native_source}, but the wheel is pure Python"
    else:
        return
    hint = "The build probably skipped an optional extension: --progress plain shows why."
    is_certain = handover.called_compiler or handover.tried_to_compile
    yield Finding("contents", message, hint, is_risk=not is_certain)
