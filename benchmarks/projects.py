"""Generated projects to measure."""

import json
import subprocess
from pathlib import Path

GPU_ARCHS = ("8.0", "9.0")

_PYPROJECT = """\
[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"

[project]
name = "{name}"
version = "1.0"
"""
_CMAKE = """\
cmake_minimum_required(VERSION 3.24)
project({name} LANGUAGES CXX CUDA)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
add_library(kernels OBJECT {kernels})
set_target_properties(kernels PROPERTIES POSITION_INDEPENDENT_CODE ON)
Python_add_library(_core MODULE WITH_SOABI module.cpp $<TARGET_OBJECTS:kernels>)
set_target_properties(_core PROPERTIES CUDA_RUNTIME_LIBRARY Static)
find_package(CUDAToolkit REQUIRED)
target_link_libraries(_core PRIVATE CUDA::cudart_static)
install(TARGETS _core DESTINATION {name})
"""
_KERNEL = """\
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>

__global__ void sort_{number}(int* data) {{
  using Sort = cub::BlockRadixSort<int, 128, 4>;
  using Scan = cub::BlockScan<int, 128>;
  __shared__ union {{ typename Sort::TempStorage sort; typename Scan::TempStorage scan; }} shared;
  int keys[4];
  for (int i = 0; i < 4; ++i) keys[i] = data[threadIdx.x * 4 + i] + {constant};
  Sort(shared.sort).Sort(keys);
  __syncthreads();
  Scan(shared.scan).InclusiveSum(keys, keys);
  for (int i = 0; i < 4; ++i) data[threadIdx.x * 4 + i] = keys[i];
}}

void launch_{number}(int* data) {{ sort_{number}<<<1, 128>>>(data); }}
"""
MODULE = """\
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_core", nullptr, -1, nullptr};
PyMODINIT_FUNC PyInit__core() { return PyModule_Create(&definition); }
"""


def write_kernel(root: Path, number: int, constant: int) -> None:
    (root / f"kernel{number}.cu").write_text(_KERNEL.format(number=number, constant=constant))


def write_python(root: Path, constant: int) -> None:
    (root / "src" / root.name / "__init__.py").write_text(f"CONSTANT = {constant}\n")


def cuda_project(root: Path, kernels: int, *, more_files: int = 0) -> Path:
    """A git checkout of a scikit-build-core package, which is named after its folder."""
    (root / "src" / root.name).mkdir(parents=True)
    names = " ".join(f"kernel{number}.cu" for number in range(kernels))
    manifest = {
        "format": 1,
        "python": ["3.11", "3.12", "3.13"],
        "cuda": {"12.9": {"gpu_archs": GPU_ARCHS}},
    }
    files = {
        "pyproject.toml": _PYPROJECT.format(name=root.name),
        "CMakeLists.txt": _CMAKE.format(name=root.name, kernels=names),
        "module.cpp": MODULE,
        "versions.json": json.dumps(manifest),
        **{
            f"vendor/part{n // 100}/file{n}.h": f"// {n}\n" + f"int function_{n}(int);\n" * 100
            for n in range(more_files)
        },
    }
    for number in range(kernels):
        write_kernel(root, number, number)
    write_python(root, 0)
    start_repository(root, files)
    return root


def git(root: Path, *arguments: str) -> None:
    identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
    subprocess.run(["git", "-C", root, *identity, *arguments], check=True)


def start_repository(root: Path, files: dict[str, str]) -> None:
    """Add these files to those that are there, and commit all."""
    for name, text in {**files, ".gitignore": "dist/\n"}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        git(root, *command)
