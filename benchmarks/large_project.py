"""A project of vLLM's shape, and a small extension of torch."""

import json
import random
from pathlib import Path

from benchmarks import projects

SOURCES, PYTHON_FILES = 100, 1000

_PYPROJECT = """\
[build-system]
requires = ["setuptools", "setuptools-scm", "cmake", "ninja"]
build-backend = "setuptools.build_meta"

[project]
name = "{name}"
dynamic = ["version"]

[tool.setuptools_scm]
write_to = "{name}/_version.py"

[tool.setuptools.packages.find]
include = ["{name}*"]
"""
_SETUP = """\
import os, runpy, subprocess, sys
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

settings = runpy.run_path("{name}/envs.py")

class WithCMake(build_ext):
    def build_extensions(self):
        options = [f"-DCMAKE_BUILD_TYPE={{settings['BUILD_TYPE']}}", "-GNinja"]
        options += [f"-DPython_EXECUTABLE={{sys.executable}}"]
        options += [f"-DFETCHCONTENT_BASE_DIR={{os.path.abspath('.deps')}}"]
        subprocess.check_call(["cmake", "-S.", f"-B{{self.build_temp}}", *options])
        subprocess.check_call(["cmake", "--build", self.build_temp])
        subprocess.check_call(["cmake", "--install", self.build_temp, "--prefix", self.build_lib])

setup(ext_modules=[Extension("{name}._core", [])], cmdclass={{"build_ext": WithCMake}})
"""
_CMAKE = """\
cmake_minimum_required(VERSION 3.24)
project({name} LANGUAGES CXX CUDA)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
include(FetchContent)
FetchContent_Declare(headers URL {url} URL_HASH SHA256={sha256})
FetchContent_MakeAvailable(headers)
add_library(parts OBJECT {sources})
target_include_directories(parts PRIVATE ${{headers_SOURCE_DIR}})
set_target_properties(parts PROPERTIES POSITION_INDEPENDENT_CODE ON)
Python_add_library(_core MODULE WITH_SOABI csrc/module.cpp $<TARGET_OBJECTS:parts>)
set_target_properties(_core PROPERTIES CUDA_RUNTIME_LIBRARY Static)
find_package(CUDAToolkit REQUIRED)
target_link_libraries(_core PRIVATE CUDA::cudart_static)
install(TARGETS _core DESTINATION {name})
"""
# The assembler makes 3 MB of data that deflates about as compiled code does.
_SOURCE = """\
#include "fetched.h"
int part_{number}() {{ return FETCHED + {number}; }}
__asm__(".pushsection .rodata; .set x, {number} + 1; .rept 187500;"
        ".set x, x * 6364136223846793005 + 1442695040888963407;"
        ".quad (x >> 24) & 0xff00ff0f0f, 0x7f48 + (x >> 60); .endr; .popsection");
"""
FETCHED = {"headers/fetched.h": "#define FETCHED 1\n"}


def write_python(root: Path, name: str, seed: int) -> None:
    """About 10 kB, as an average file of vLLM has."""
    numbers = random.Random(seed).sample(range(10**6), 200)
    text = "".join(f"def function_{n}(value):\n    return value + {n}\n\n" for n in numbers)
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(text)


def large_project(root: Path, url: str, sha256: str) -> Path:
    """`url` serves FETCHED as an archive. The package is named after its folder."""
    name = root.name
    parts = {f"csrc/part{n}.cpp": _SOURCE.format(number=n) for n in range(SOURCES)}
    sources = " ".join([*parts, "csrc/kernel0.cu"])
    for number in range(PYTHON_FILES):
        write_python(root, f"{name}/part{number // 50}/module{number}.py", number)
        (root / name / f"part{number // 50}/__init__.py").touch()
    write_python(root, "tests/test_core.py", 0)
    (root / "csrc").mkdir()
    projects.write_kernel(root / "csrc", 0, 0)
    manifest = {
        "format": 1,
        "python": ["3.12"],
        "cuda": {"12.9": {"gpu_archs": projects.GPU_ARCHS}},
    }
    files = {
        **parts,
        "pyproject.toml": _PYPROJECT.format(name=name),
        "setup.py": _SETUP.format(name=name),
        "CMakeLists.txt": _CMAKE.format(name=name, url=url, sha256=sha256, sources=sources),
        "csrc/module.cpp": projects.MODULE,
        f"{name}/__init__.py": "",
        f"{name}/envs.py": 'BUILD_TYPE = "Release"\n',
        "versions.json": json.dumps(manifest),
    }
    projects.start_repository(root, files)
    projects.git(root, "tag", "v1.0")
    return root


_TORCH_PYPROJECT = """\
[build-system]
requires = ["setuptools", "ninja", "torch=={torch}"]
build-backend = "setuptools.build_meta"

[project]
name = "{name}"
version = "1.0"
dependencies = ["torch=={torch}"]
"""
_TORCH_SETUP = """\
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension
modules = [CppExtension("{name}._ops", ["ops.cpp"], extra_compile_args=["-g0"])]
setup(packages=["{name}"], ext_modules=modules, cmdclass={{"build_ext": BuildExtension}})
"""
_OPERATOR = """\
#include <ATen/core/Tensor.h>
#include <torch/library.h>
static at::Tensor twice(const at::Tensor& x) { return x.mul(2); }
TORCH_LIBRARY(bench, library) { library.def("twice", twice); }
"""


def torch_project(root: Path, torch: str, python: str) -> Path:
    write_python(root, f"{root.name}/__init__.py", 0)
    manifest = {"format": 1, "python": [python], "torch": torch, "cpu": {}}
    files = {
        "pyproject.toml": _TORCH_PYPROJECT.format(name=root.name, torch=torch),
        "setup.py": _TORCH_SETUP.format(name=root.name),
        "ops.cpp": _OPERATOR,
        "versions.json": json.dumps(manifest),
    }
    projects.start_repository(root, files)
    return root
