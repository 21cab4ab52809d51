"""Find the CUDA switches and GPU lists in a project's CMake files."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from vbuild.common.protocol.gpu import GpuArch
from vbuild.core.project import Package
from vbuild.core.project.habits import (
    CUDA_SWITCH,
    GPU_VARIABLE,
    OTHER_PURPOSE,
    Habits,
    Remark,
    gpu_list,
)
from vbuild.core.text import shown

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_COMMENT = re.compile(rf"({_QUOTED})|#\[\[.*?\]\]|#[^\n]*", re.DOTALL)
_COMMAND = re.compile(rf'\b(option|set)\s*\(((?:{_QUOTED}|[^()"])*)\)', re.IGNORECASE)
_PROJECT_WITH_CUDA = re.compile(r"(?mi)^project\s*\([^)]*\sCUDA\b")
_FINDS_TORCH = re.compile(r"(?mi)^[ \t]*find_package\s*\(\s*Torch\b[^)]*\bREQUIRED")
_CMAKES_LIST = "CMAKE_CUDA_ARCHITECTURES"
_OFF = ("OFF", "FALSE", "NO", "0", "")


class _Command(NamedTuple):
    name: str
    variable: str
    arguments: list[str]
    path: Path
    line: int

    @property
    def place(self) -> str:
        return f"{shown(self.path)}:{self.line}"

    @property
    def cache_default(self) -> str | None:
        """The cache variable's default, or None if a user cannot set the variable."""
        if self.name == "option":
            return "".join(self.arguments[1:2])
        if "CACHE" not in self.arguments or {"FORCE", "INTERNAL"} & {*self.arguments}:
            return None
        return ";".join(self.arguments[: self.arguments.index("CACHE")])


def _text(path: Path) -> str:
    return path.read_text("utf-8", "replace") if path.is_file() else ""


def _commands(path: Path) -> Iterator[_Command]:
    text = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), _text(path))
    for found in _COMMAND.finditer(text):
        words = [word.strip('"') for word in re.findall(rf"{_QUOTED}|\S+", found[2])]
        if words:
            line = text.count("\n", 0, found.start()) + 1
            yield _Command(found[1].lower(), words[0], words[1:], path, line)


def _turns_cuda_on(command: _Command) -> str | None:
    """Return the value that turns CUDA on, if the command declares a CUDA switch that is off."""
    default = command.cache_default
    if default is None or OTHER_PURPOSE.search(command.variable):
        return None
    is_flag = command.name == "option" or "BOOL" in command.arguments
    if is_flag:
        return "ON" if CUDA_SWITCH.fullmatch(command.variable) and default.upper() in _OFF else None
    offered = re.search(r"\bcuda\b", command.arguments[-1], re.IGNORECASE)
    if default.lower() == "cpu" and offered:
        return "CUDA" if default.isupper() else "cuda"
    return None


def finds_torch(files: Sequence[Path]) -> bool:
    return any(_FINDS_TORCH.search(_text(path)) for path in filter(_is_cmakes, files))


def _is_cmakes(path: Path) -> bool:
    return path.name == "CMakeLists.txt" or path.suffix == ".cmake"


def read(package: Package, files: Sequence[Path], habits: Habits) -> None:
    calls_cmake = package.setup_py.names("cmake") or package.needs("scikit-build")
    if package.backend.startswith("setuptools") and not calls_cmake:
        return
    paths = list(filter(_is_cmakes, files))
    # The project's own files come before those of what it vendors.
    paths.sort(key=lambda path: (len(path.parts), path))
    commands = [command for path in paths for command in _commands(path)]
    switches: dict[str, tuple[_Command, str]] = {}
    for command in commands:
        if (value := _turns_cuda_on(command)) and command.variable not in habits.cuda_env:
            switches.setdefault(command.variable, (command, value))
    own = [name for name, (command, _) in switches.items() if command.path.parent == package.folder]
    has_cuda_anyway = _PROJECT_WITH_CUDA.search(_text(package.folder / "CMakeLists.txt"))
    sure = own or ([] if has_cuda_anyway else list(switches))
    for name, (command, value) in switches.items():
        if sure == [name] and _define(package, habits, name, value):
            habits.remarks.append(Remark(command.place, f"{name}={value} turns CUDA on", True))
        elif name in own or len(sure) != 1 or sure == [name]:
            text = f"if {name} turns CUDA on, {_how(package, name, value)}"
            habits.remarks.append(Remark(command.place, text, False))
    _read_gpus(package, commands, habits)


def _read_gpus(package: Package, commands: Sequence[_Command], habits: Habits) -> None:
    ours = [command for command in commands if command.variable == _CMAKES_LIST]
    for command in (command for command in commands if GPU_VARIABLE.fullmatch(command.variable)):
        name, default = command.variable, command.cache_default
        found: tuple[str, list[GpuArch]] | None = None
        if name == _CMAKES_LIST:
            # CUDAARCHS defines it only once CUDA is enabled, which may be after such a check.
            if default is not None or re.search(rf"(DEFINED|NOT)\s+{name}", _text(command.path)):
                found = "{gpu_archs_cmake}", []
            elif re.search(r"\b(\d\d+|native|all)", " ".join(command.arguments)):
                habits.fixed_gpus, habits.is_beyond_switch = command.place, True
        elif default is not None and any(f"${{{name}}}" in one.arguments for one in ours):
            found = "{gpu_archs_cmake}", []
        elif default and command.path.parent == package.folder:
            found = gpu_list(default)
        if not found:
            continue
        numbers = re.findall(r"\b([3-9]\d[af]?|1\d\d[af]?)\b", default or "")
        habits.gpu_archs = habits.gpu_archs or found[1] or sorted(set(map(GpuArch.parse, numbers)))
        if name not in habits.gpu_switch and _define(package, habits, name, found[0]):
            habits.remarks.append(Remark(command.place, f"{name} is its own list of GPUs", True))
            habits.gpu_switch += (
                f"{command.place} has a switch for the GPUs: {_how(package, name, found[0])}. "
            )
        habits.fixed_gpus = habits.fixed_gpus or command.place


def _how(package: Package, name: str, value: str) -> str:
    if package.needs("scikit-build-core"):
        return f'add "cmake.define.{name}": "{value}" to "config_settings"'
    return f'pass -D{name}={value} through "env", in whichever variable reaches CMake'


def _define(package: Package, habits: Habits, name: str, value: str) -> bool:
    """Set a CMake variable, if it is known how this project's backend takes one."""
    if package.needs("scikit-build-core"):
        habits.config_settings[f"cmake.define.{name}"] = value
    elif package.setup_py.mentions("CMAKE_ARGS") or "skbuild" in package.setup_py.imports:
        earlier = habits.cuda_env.get("CMAKE_ARGS", "")
        habits.cuda_env["CMAKE_ARGS"] = f"{earlier} -D{name}={value}".strip()
    else:
        return False
    return True
