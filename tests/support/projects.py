"""Small projects for each backend. `mod.value()` gives what their sources add up to."""

import json
import os
import shutil
import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
# Every project's name starts with this, so no run finds another's caches.
RUN = "t" + os.urandom(3).hex()
CPU = {"format": 1, "python": ["3.12"], "cpu": {}}
CUDA = {"format": 1, "python": ["3.12"], "cuda": {"12.9": {"gpu_archs": ["8.0"]}}}

MODULE = """\
#include <Python.h>
#include "value.h"
int extra(void);
static PyObject* value(PyObject* self, PyObject* none) { return PyLong_FromLong(VALUE + extra()); }
static PyMethodDef methods[] = {{"value", value, METH_NOARGS, NULL}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_core", NULL, -1, methods};
PyMODINIT_FUNC PyInit__core(void) { return PyModule_Create(&definition); }
"""
KERNEL = """\
__global__ void fill(int* data) { data[threadIdx.x] = 7; }
extern "C" void launch(int* data) { fill<<<1, 32>>>(data); }
"""
SETUP_PY = """\
from glob import glob
from setuptools import Extension, setup
setup(packages=["mod"], ext_modules=[Extension("mod._core", sorted(glob("csrc/*.c")))])
"""
CMAKE = """\
cmake_minimum_required(VERSION 3.24)
project(mod LANGUAGES C)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
file(GLOB sources csrc/*.c csrc/*.cu)
Python_add_library(_core MODULE WITH_SOABI ${sources})
install(TARGETS _core DESTINATION mod)
"""


class Project:
    def __init__(self, root, manifest=CPU):
        self.root = root
        self.name = f"{RUN}{os.urandom(3).hex()}"
        self.write({".gitignore": "dist/\n", "versions.json": json.dumps(manifest)})

    def __truediv__(self, name):
        return self.root / name

    def write(self, files):
        for name, text in files.items():
            (self / name).parent.mkdir(parents=True, exist_ok=True)
            (self / name).write_text(text)
        return self

    def replace(self, name, old, new):
        text = (self / name).read_text()
        assert old in text
        return self.write({name: text.replace(old, new)})

    def configure(self, **settings):
        manifest = json.loads((self / "versions.json").read_text())
        return self.write({"versions.json": json.dumps({**manifest, **settings})})

    def pyproject(self, requires, backend, more=""):
        text = (
            f"[build-system]\nrequires = {json.dumps(requires)}\nbuild-backend = '{backend}'\n"
            f"[project]\nname = '{self.name}'\nversion = '1.0'\n{more}"
        )
        return self.write({"pyproject.toml": text})

    def set_value(self, value):
        return self.write({"csrc/value.h": f"#define VALUE {value}\n"})

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        command = ["git", "-C", self.root, *identity, "-c", "protocol.file.allow=always"]
        return subprocess.run(
            [*command, *arguments], check=True, capture_output=True, text=True
        ).stdout

    def commit(self):
        for command in (
            ["init", "-qb", "main"],
            ["add", "-A"],
            ["commit", "--allow-empty", "-qm", "."],
        ):
            self.git(*command)
        return self

    def checkout(self, root):
        """Another copy of the same project."""
        other = Project(root)
        shutil.copytree(self.root, root, dirs_exist_ok=True, symlinks=True)
        other.name = self.name
        return other


def _c_sources(root, manifest):
    files = {
        "csrc/module.c": MODULE,
        "csrc/extra.c": "int extra(void) { return 0; }\n",
        "mod/__init__.py": "from mod._core import value\n",
        "README.md": "A test project.\n",
    }
    return Project(root, manifest).write(files).set_value(1)


def setuptools(root, manifest=CPU):
    project = _c_sources(root, manifest).write({"setup.py": SETUP_PY})
    return project.pyproject(["setuptools"], "setuptools.build_meta")


def cmake(root, manifest=CPU):
    project = _c_sources(root, manifest).write({"CMakeLists.txt": CMAKE})
    packages = "[tool.scikit-build]\nwheel.packages = ['mod']\n"
    return project.pyproject(["scikit-build-core"], "scikit_build_core.build", packages)


def cuda(root, manifest=CUDA):
    project = cmake(root, manifest).write({"csrc/kernel.cu": KERNEL})
    return project.replace("CMakeLists.txt", "LANGUAGES C", "LANGUAGES C CUDA")


def meson(root):
    build = """\
project('mod', 'c')
py = import('python').find_installation(pure: false)
py.extension_module('_core', 'csrc/module.c', 'csrc/extra.c', subdir: 'mod', install: true)
py.install_sources('mod/__init__.py', subdir: 'mod')
"""
    return (
        _c_sources(root, CPU).write({"meson.build": build}).pyproject(["meson-python"], "mesonpy")
    )


def _rust_sources(root, manifest):
    """A library for ctypes, with a path dependency: there may be no crates registry."""
    project = Project(root, manifest)
    package = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
    return project.write(
        {
            "Cargo.toml": package.format("core_lib")
            + '[lib]\ncrate-type = ["cdylib"]\n[dependencies]\npart = { path = "part" }\n',
            "part/Cargo.toml": package.format("part"),
            "part/src/lib.rs": "pub const VALUE: i32 = 1;\n",
            "src/lib.rs": '#[no_mangle]\npub extern "C" fn value() -> i32 { part::VALUE }\n',
            "mod/__init__.py": "import ctypes, pathlib\n"
            "library = next(pathlib.Path(__file__).parent.rglob('*core*.so'))\n"
            "value = ctypes.CDLL(str(library)).value\n",
        }
    )


def maturin(root, manifest=CPU):
    settings = "[tool.maturin]\nbindings = 'cffi'\nmodule-name = 'mod.core'\n"
    project = _rust_sources(root, manifest).write({"target/header.h": "int value(void);\n"})
    project.write({"build.rs": _WRITES_HEADER, ".gitignore": "dist/\ntarget/\n"})
    return project.pyproject(["maturin", "cffi"], "maturin", settings).configure(
        test={"requires": ["cffi"]}
    )


# With this header maturin needs no cbindgen, and so no registry.
_WRITES_HEADER = """\
fn main() {
    let target = std::env::var("CARGO_TARGET_DIR").unwrap();
    std::fs::write(format!("{target}/header.h"), "int value(void);").unwrap();
}
"""


def setuptools_rust(root, manifest=CPU):
    setup = """\
from setuptools import setup
from setuptools_rust import Binding, RustExtension
setup(packages=["mod"], rust_extensions=[RustExtension("mod.core", binding=Binding.NoBinding)])
"""
    project = _rust_sources(root, manifest).write({"setup.py": setup})
    return project.pyproject(["setuptools", "setuptools-rust"], "setuptools.build_meta")


def rust_with_cuda(root):
    script = """\
use std::{env, process::Command};
fn main() {
    let out = env::var("OUT_DIR").unwrap();
    let flags = env::var("CUFLAGS").unwrap();
    let object = format!("{out}/kernel.o");
    let mut nvcc = Command::new("nvcc");
    nvcc.args(flags.split(' ')).args(["-Xcompiler", "-fPIC", "-c", "kernel.cu", "-o", &object]);
    assert!(nvcc.status().unwrap().success());
    for argument in [&object, "-L/usr/local/cuda/lib64", "-lcudart_static", "-lstdc++", "-lrt"] {
        println!("cargo:rustc-link-arg={argument}");
    }
}
"""
    return setuptools_rust(root, CUDA).write({"build.rs": script, "kernel.cu": KERNEL})


def hungry_source(name, gibibytes):
    """A C file that takes about this much memory within seconds, for a string that it drops."""
    text = f'{"MORE(" * 9}"{"a" * round(1300 * gibibytes)}"{")" * 9}'
    return f"#define MORE(x) x x x x\nunsigned long {name}(void) {{ return sizeof({text}); }}\n"


def slow_source(name, seconds):
    """A C file that keeps the compiler busy for about this long, with little memory."""
    numbers = range(round(900 * seconds))
    return "".join(f"int {name}_{n}(int x) {{ return x * {n} / (x + 3); }}\n" for n in numbers)
