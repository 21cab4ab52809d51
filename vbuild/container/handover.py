"""The data that the compile step passes to the repair step, which runs in another stage."""

import json
import os
import platform
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from vbuild.wheelcheck import ldd
from vbuild.wheelcheck.policy import external_patterns, load_policy, matches

_FILE = "handover.json"
# This folder holds the libraries that only the compile stage has, each under its full path.
_LIBRARIES = "libraries"
# The repair step writes this JSON list of findings next to its wheel, for the test step.
FINDINGS_FILE = "findings.json"
NATIVE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".pyx", ".rs", ".f", ".f90")
_LARGE = 50 * 2**20


@dataclass(frozen=True)
class Handover:
    library_path: str
    """The LD_LIBRARY_PATH that leads to the libraries to bundle."""
    native_flags: dict[str, str]
    """Each flag that ties code to the builder's own processor, with a file that it was used for."""
    called_compiler: bool
    native_source: str
    """One of the package's sources that a build should compile, or "" if it has none."""
    tried_to_compile: bool
    """Whether the build opened such a source, or ran a tool such as CMake or cargo."""
    lacked_tags: bool
    """Whether no source states the version, the build ran git, and there were no tags to find."""

    def save(self, folder: Path) -> None:
        (folder / _FILE).write_text(json.dumps(asdict(self), sort_keys=True))

    @classmethod
    def restore(cls, folder: Path) -> "Handover":
        """Read the handover, and copy its libraries back to their paths in the compile stage."""
        for path in (folder / _LIBRARIES).rglob("*"):
            if path.is_file():
                original = "/" / path.relative_to(folder / _LIBRARIES)
                original.parent.mkdir(parents=True, exist_ok=True)
                original.unlink(missing_ok=True)
                shutil.copyfile(path, original)
        return cls(**json.loads((folder / _FILE).read_bytes()))


def keep_libraries(
    wheel: Path, env: Mapping[str, str], link_folders: Sequence[str], is_new: Callable[[Path], bool]
) -> str:
    """Copy the libraries that the wheel needs and that this step made into the wheel's folder.

    Returns the library path for the repair. `link_folders` are where the linker was told to look.
    """
    folders = [folder for folder in env.get("LD_LIBRARY_PATH", "").split(":") if folder]
    wider = {**env, "LD_LIBRARY_PATH": ":".join([*folders, *link_folders])}
    with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory() as scratch:
        names = list(filter(partial(_is_binary, archive), archive.namelist()))
        own, external = {Path(name).name for name in names}, external_patterns(())

        def may_bundle(name: str) -> bool:
            needed = _needed(archive, name)
            return needed is None or not all(
                matches(n, external) or on_every_system(n) for n in needed
            )

        # Extract all binaries or none, because ldd follows one binary's RPATH to another.
        is_large = wheel.stat().st_size > _LARGE
        wanted = [] if is_large and not any(map(may_bundle, names)) else names
        for binary in [Path(archive.extract(name, scratch)) for name in wanted]:
            usual = _outside(ldd.resolve(binary, env), own, external)
            found = (
                usual
                if all(usual.values())
                else _outside(ldd.resolve(binary, wider), own, external)
            )
            for name, path in found.items():
                if path and (is_new(path) or not usual.get(name)) and not on_every_system(name):
                    folders.append(os.path.normpath(path.parent))
                    copy = wheel.parent / _LIBRARIES / os.path.normpath(path).lstrip("/")
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, copy)
    return ":".join(dict.fromkeys(folders))


def on_every_system(library: str) -> bool:
    """Whether manylinux guarantees this library.

    Such a library is never bundled. It must not be handed over either, as it may be glibc itself.
    """
    policy = load_policy("2_17", platform.machine())
    return bool(policy and policy.provides(library))


def _outside(
    found: dict[str, Path | None], own: set[str], external: list[str]
) -> dict[str, Path | None]:
    return {name: at for name, at in found.items() if not (name in own or matches(name, external))}


def _is_binary(archive: zipfile.ZipFile, name: str) -> bool:
    with archive.open(name) as file:
        # A shared library or a program, for a little-endian CPU.
        return bool(re.match(rb"\x7fELF.{12}[\x02\x03]\0", file.read(18), re.DOTALL))


def _needed(archive: zipfile.ZipFile, name: str) -> list[str] | None:
    """List the libraries that a member needs, without extracting it. None if that is impossible."""
    # This import is slow.
    from vbuild.wheelcheck.elf import needed_libraries

    if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
        return None
    with archive.open(name) as file:
        return needed_libraries(file)
