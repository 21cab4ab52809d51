"""Detect a project's "habits": how its build files turn on CUDA and choose GPUs.

This is pattern matching, so it only suggests settings to `vbuild init`. No build relies on it.
"""

from collections.abc import Sequence
from pathlib import Path

from vbuild.core.project import Package
from vbuild.core.project.habits import cmake, setup_script
from vbuild.core.project.habits.found import Habits

__all__ = ["Habits", "read_habits"]


def read_habits(package: Package, cmake_files: Sequence[Path]) -> Habits:
    habits = Habits()
    setup_script.read(package, habits)
    cmake.read(package, cmake_files, habits)
    return habits
