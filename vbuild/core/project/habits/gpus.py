"""Decide whether only "force_gpu_archs" can give a project the manifest's GPUs."""

import re
from collections.abc import Sequence
from pathlib import Path

from vbuild.core.project import Package
from vbuild.core.project.habits import ASKS_DRIVER, Habits, Remark
from vbuild.core.text import shown

_BUILD_FILES = re.compile(
    r"CMakeLists\.txt|.*\.(cmake|mk)|meson\.build|Makefile|build.*\.(rs|py|sh)"
)
_VENDORED = re.compile(
    r"third.?party|3rd.?party|vendor(ed)?|extern(al)?s?|deps|tests?|examples?", re.I
)
_FIXED = re.compile(
    r"arch=compute_[\d$]|-(arch|-gpu-architecture)[= ]+(sm_[\d'\"]|native|all)"
    r"|(?<!_)CUDA_ARCHITECTURES\s+\"?(\d|native|all)"
)
_WITHOUT_MAKEFILES = ("mesonpy", "scikit_build_core")
_READS_OURS = re.compile(r"CUDAARCHS|CUFLAGS")


def read(package: Package, files: Sequence[Path], habits: Habits) -> None:
    """Call this last. `files` are the project's."""
    if not any(path.suffix == ".cu" for path in files):
        return
    # torch's build helpers and CMake take the GPUs from the environment by themselves.
    is_told = package.needs("torch") or package.setup_py.mentions("CUFLAGS")
    for path in files:
        is_unused = path.name == "Makefile" and package.backend.startswith(_WITHOUT_MAKEFILES)
        if _BUILD_FILES.fullmatch(path.name) and path.is_file() and not is_unused:
            inner = (
                path.relative_to(package.folder) if path.is_relative_to(package.folder) else None
            )
            if inner and any(map(_VENDORED.fullmatch, inner.parts)):
                continue
            text = re.sub(r"(?m)(^|[ \t])(#|//).*", "", path.read_text("utf-8", "replace"))
            is_told |= path.name == "CMakeLists.txt" or bool(_READS_OURS.search(text))
            if not habits.fixed_gpus and (found := _FIXED.search(text)):
                habits.fixed_gpus = _place(path, text, found.start())
            if not habits.asks_driver and "nvidia-smi" in text and "compute_cap" in text:
                habits.asks_driver, place = True, _place(path, text, text.index("nvidia-smi"))
                habits.remarks.append(Remark(place, ASKS_DRIVER, is_settled=True))
    has_switch = habits.gpu_switch or habits.reads_torch_list
    if habits.is_beyond_switch or (not has_switch and (habits.fixed_gpus or not is_told)):
        habits.force_gpu_archs = True
        why = "chooses its own GPUs" if habits.fixed_gpus else "has no switch for its GPUs"
        text = f'{why}, so "force_gpu_archs" is set'
        habits.remarks.append(Remark(habits.fixed_gpus or "the build", text, is_settled=True))


def _place(path: Path, text: str, offset: int) -> str:
    line = text.count("\n", 0, offset) + 1
    return f"{shown(path)}:{line}"
