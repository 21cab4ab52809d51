"""Check the files that users run or that other builds read: programs, commands, CMake files."""

import re
import stat
import sys
from collections.abc import Iterator
from importlib.metadata import PathDistribution

from vbuild.common.wheelcheck import archive, layout
from vbuild.common.wheelcheck.contents import Contents
from vbuild.common.wheelcheck.findings import Finding

_READ_BY_BUILDS = re.compile(r".*(\.cmake|\.pc|\.la|/bin/[^/]+-config)")
# A build tool writes these. Other CMake files, such as Find modules, rightly list places to search.
_GENERATED = re.compile(r"(?i).*(\.pc|\.la|(targets|exports?|config)(-[a-z]+)?\.cmake)")
# An absolute path, on its own or after a flag such as -I. `${prefix}/build/` is not one.
_PATH = r"""(?:(?<![^\s"'=;:(,\[])|(?<=-[IL]))(/(?:{})(?![\w.-])[^\s"';)]*)"""
_IN_VBUILD = (
    "build/(?:src|work)|cache/cargo|opt/(?:venv|vbuild|_internal|python/cp[\\w-]+)|tmp/tmp\\w+"
)
_IN_ANY_BUILDER = f"{_IN_VBUILD}|build|project|io|__w|root|home|tmp|opt/(?:rh|conda)"
_LONGEST_TEXT = 2**22


def unexecutable_programs(contents: Contents) -> list[str]:
    """Return the programs that lack their executable bit: ELF files, and scripts in a `bin`."""
    programs = []
    for name in contents.sizes:
        path = contents.folder / name
        if name in contents.binaries:
            is_program = contents.binaries[name].is_program
        elif layout.installed_folder(name).rpartition("/")[2] in ("bin", "libexec"):
            with path.open("rb") as file:
                is_program = file.read(2) == b"#!" and path.suffix != ".py"
        else:
            continue
        programs += [name] if is_program and not path.stat().st_mode & stat.S_IXUSR else []
    return programs


def check_modes(contents: Contents) -> Iterator[Finding]:
    for name in unexecutable_programs(contents):
        hint = "Keep its mode when the build copies it: shutil.copy does, and copyfile does not."
        yield Finding("exec-bit", f"{name} is a program, but is not executable", hint)


def check_builder_paths(contents: Contents) -> Iterator[Finding]:
    for name, size in contents.sizes.items():
        if size > _LONGEST_TEXT or not _READ_BY_BUILDS.fullmatch(f"/{layout.installed_path(name)}"):
            continue
        text = re.sub(r"(?m)^\s*#.*", "", (contents.folder / name).read_text("utf-8", "replace"))
        folders = _IN_ANY_BUILDER if _GENERATED.fullmatch(name) else _IN_VBUILD
        if found := re.search(_PATH.format(folders), text):
            yield Finding(
                "builder-paths",
                f"{name} names {found[1]}, a path of the builder that its users do not have",
                "Make the path relative to the file, with ${pcfiledir} or "
                "${CMAKE_CURRENT_LIST_DIR}, or leave the file out of the wheel.",
            )


def check_entry_points(contents: Contents) -> Iterator[Finding]:
    """Check that the wheel has the module of each entry point, unless another package may."""
    site = f"{layout.SITE}/"
    paths = [layout.installed_path(name).removeprefix(site) for name in contents.sizes]
    modules: set[str] = set()
    for path in paths:
        *folders, file = path.split("/")
        parts = [*folders, file.partition(".")[0]]
        is_module = file.endswith((".py", ".pyc", ".so"))
        modules.update(".".join(parts[:end]) for end in range(1, len(parts) + is_module))
    has_other_sources = contents.requires or any(path.endswith(".pth") for path in paths)

    for entry in PathDistribution(archive.dist_info(contents.folder)).entry_points:
        module = re.split(r"[:\s[]", entry.value)[0]
        top = module.partition(".")[0]
        is_command = entry.group in ("console_scripts", "gui_scripts")
        may_be_elsewhere = has_other_sources or top in sys.stdlib_module_names or not is_command
        is_own = f"{top}/__init__.py" in paths or not may_be_elsewhere
        if is_own and module not in modules:
            yield Finding(
                "entry-points",
                f"the entry point {entry.name} needs the module {module}, which the wheel lacks",
                "Add its package to those that the backend ships, or correct the entry point.",
            )
