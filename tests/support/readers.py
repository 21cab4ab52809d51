"""Projects that read their files in many ways, each with the edits that tell those ways apart."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from tests.support import projects

# An edit that leaves the wheel as it is.
UNSEEN = "unseen"


@dataclass(frozen=True)
class Edit:
    name: str
    apply: Callable
    compiles: int | str | None
    """How many compiles run after it, UNSEEN, or None for any number."""


def bump(name, compiles):
    """Raise the last number in a file."""

    def apply(project):
        text = (project / name).read_text()
        project.write({name: re.sub(r"\d+(?=\D*$)", lambda n: str(int(n[0]) + 1), text)})

    return Edit(name, apply, compiles)


def add(name, text, compiles):
    return Edit(f"+{name}", lambda project: project.write({name: text}), compiles)


def delete(name, compiles):
    return Edit(f"-{name}", lambda project: (project / name).unlink(), compiles)


def new_version(compiles):
    def apply(project):
        project.version = f"{project.version}1"

    return Edit("version", apply, compiles)


def _function(name, value="1", before=""):
    return f"{before}int {name}(void) {{ return {value}; }}\n"


_EMBEDS = '__asm__(".section .rodata; .incbin \\"%s\\"; .text");\n'
_PYTHON = {
    "mod/plain.py": "N = 1\n",
    "mod/spare.py": "SPARE = 1\n",
    "mod/settings.py": "LEVEL = 1\n",
    "tests/test_mod.py": "CHECKS = 1\n",
    "docs/guide.md": "Chapter 1\n",
}
_PYTHON_EDITS = [
    bump("mod/plain.py", 0),
    bump("tests/test_mod.py", UNSEEN),
    bump("docs/guide.md", UNSEEN),
]
_MODULE_EDITS = [add("mod/new.py", "NEW = 1\n", 0), delete("mod/spare.py", 0)]


def _versioned(project, requires, backend, more=""):
    project.write(_PYTHON).pyproject([*requires, "setuptools-scm"], backend, more)
    project.version = "1.1"
    return project.replace("pyproject.toml", "version = '1.0'", "dynamic = ['version']")


_CMAKE = """
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_subdirectory(vendor/sub)
target_link_libraries(_core PRIVATE sub)

include(ExternalProject)
ExternalProject_Add(external SOURCE_DIR ${CMAKE_SOURCE_DIR}/vendor/external BINARY_DIR external
    INSTALL_COMMAND "" BUILD_BYPRODUCTS external/libexternal.a)
add_dependencies(_core external)
target_link_libraries(_core PRIVATE ${CMAKE_BINARY_DIR}/external/libexternal.a)

include(CheckCSourceCompiles)
check_c_source_compiles("#include \\"${CMAKE_SOURCE_DIR}/feature.h\\"
    _Static_assert(FEATURE > 1, \\"\\"); int main(void) { return 0; }" HAS_FEATURE)
target_compile_definitions(_core PRIVATE HAS_FEATURE=$<BOOL:${HAS_FEATURE}>)

add_custom_command(OUTPUT help.o WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}
    COMMAND ld -r -b binary -z noexecstack -o ${CMAKE_BINARY_DIR}/help.o help.txt)
target_sources(_core PRIVATE ${CMAKE_BINARY_DIR}/help.o)

add_executable(generator tools/generator.c)
add_custom_command(OUTPUT made.c COMMAND generator >made.c DEPENDS generator)
target_sources(_core PRIVATE ${CMAKE_BINARY_DIR}/made.c)

file(STRINGS default.txt default)
set(DEFAULT ${default} CACHE STRING "")
target_compile_definitions(_core PRIVATE DEFAULT=${DEFAULT} LEVEL=${LEVEL}+0)
"""
_LIBRARY = "cmake_minimum_required(VERSION 3.24)\nproject({0} C)\nadd_library({0} STATIC {1})\n"
_PIC = "set_target_properties({0} PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON)\n"
_CMAKE_FILES = {
    "CMakeLists.txt": projects.CMAKE + _CMAKE,
    "csrc/extra.c": _function(
        "extra", "one() + external() + HAS_FEATURE + DEFAULT + LEVEL", "int one(), external();\n"
    ),
    "csrc/embeds.c": _EMBEDS % "/build/src/table.txt",
    "vendor/sub/CMakeLists.txt": (_LIBRARY + _PIC).format("sub", "one.c two.c"),
    "vendor/sub/one.c": _function("one"),
    "vendor/sub/two.c": _function("two"),
    "vendor/external/CMakeLists.txt": (_LIBRARY + _PIC).format("external", "external.c"),
    "vendor/external/external.c": _function("external"),
    "tools/generator.c": '#include <stdio.h>\nint main(void) { puts("int made = 1;"); }\n',
    "feature.h": "#define FEATURE 1\n",
    **dict.fromkeys(("help.txt", "table.txt", "default.txt"), "1\n"),
}
_CMAKE_EDITS = [
    *_PYTHON_EDITS,
    *_MODULE_EDITS,
    new_version(0),
    bump("csrc/value.h", 1),
    bump("vendor/sub/two.c", 1),
    bump("tools/generator.c", None),
    bump("vendor/external/external.c", None),
    bump("feature.h", None),
    bump("help.txt", None),
    bump("table.txt", None),
    bump("default.txt", None),
    add("csrc/globbed.c", _function("globbed"), 1),
    add("docs/more.md", "More\n", UNSEEN),
]


def cmake(root):
    project = projects.cmake(root).write(_CMAKE_FILES)
    more = (
        "[tool.scikit-build]\nwheel.packages = ['mod']\n"
        "metadata.version.provider = 'scikit_build_core.metadata.setuptools_scm'\n"
        "[tool.setuptools_scm]\n"
    )
    return _versioned(project, ["scikit-build-core"], "scikit_build_core.build", more), _CMAKE_EDITS


_READS_SETTINGS = """\
import runpy
LEVEL = runpy.run_path("mod/settings.py")["LEVEL"]
"""
_DRIVES_CMAKE = """\
import os, subprocess, sys
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

class WithCMake(build_ext):
    def build_extension(self, extension):
        options = [f"-DLEVEL={LEVEL}", f"-DPython_EXECUTABLE={sys.executable}", "-GNinja"]
        subprocess.check_call(["cmake", "-S.", f"-B{self.build_temp}", *options])
        subprocess.check_call(["cmake", "--build", self.build_temp])
        subprocess.check_call(["cmake", "--install", self.build_temp, "--prefix", self.build_lib])

setup(packages=["mod"], ext_modules=[Extension("mod._core", [])], cmdclass={"build_ext": WithCMake})
"""
SCM = "[tool.setuptools_scm]\nwrite_to = 'mod/_version.py'\n"
_SETTINGS_EDIT = bump("mod/settings.py", None)


def setuptools_with_cmake(root):
    project = projects.cmake(root).write(_CMAKE_FILES)
    project.write({"setup.py": _READS_SETTINGS + _DRIVES_CMAKE})
    edits = [*_CMAKE_EDITS, _SETTINGS_EDIT]
    return _versioned(
        project, ["setuptools", "cmake", "ninja"], "setuptools.build_meta", SCM
    ), edits


_MESON = """\
project('mod', 'c', version: '1.0')
py = import('python').find_installation(pure: false)
check = '#include "@0@/feature.h"\\n_Static_assert(FEATURE > 1, "");'
has_feature = meson.get_compiler('c').compiles(check.format(meson.current_source_dir()))
made = custom_target(output: 'made.c', capture: true,
    command: ['sed', 's/.*/int made = &;/', meson.current_source_dir() / 'help.txt'])
sub = subproject('sub').get_variable('sub')
py.extension_module('_core', 'csrc/module.c', 'csrc/extra.c', 'csrc/embeds.c', made,
    c_pch: 'pch/common.h', c_args: '-DHAS_FEATURE=@0@'.format(has_feature.to_int()),
    link_with: sub, subdir: 'mod', install: true)
py.install_sources('mod/__init__.py', 'mod/plain.py', subdir: 'mod')
"""


def meson(root):
    project = projects.meson(root).write({**_PYTHON, "meson.build": _MESON})
    project.write({name: _CMAKE_FILES[name] for name in ("csrc/embeds.c", "feature.h")})
    project.write(
        {
            "csrc/extra.c": _function("extra", "one() + HAS_FEATURE + COMMON", "int one();\n"),
            "pch/common.h": "#define COMMON 1\n",
            "subprojects/sub/meson.build": "project('sub', 'c')\n"
            "sub = static_library('sub', 'one.c', override_options: ['unity=on'])\n",
            "subprojects/sub/one.c": _function("one"),
            **dict.fromkeys(("help.txt", "table.txt"), "1\n"),
        }
    )
    return project, [
        *_PYTHON_EDITS,
        bump("csrc/value.h", 1),
        bump("subprojects/sub/one.c", 1),
        bump("pch/common.h", None),
        bump("feature.h", None),
        bump("help.txt", None),
        bump("table.txt", None),
    ]


_EXTENSION = """\
from glob import glob
from setuptools import setup
{imports}
open("csrc/made.{ending}", "w").write("int made = %s;" % open("help.txt").read())
flags = [f"-DLEVEL={{LEVEL}}", "-O1", "-g0"]
module = Extension("mod._core", sorted(glob("csrc/*.{ending}")), extra_compile_args=flags)
setup(packages=["mod"], ext_modules=[module], cmdclass={{"build_ext": build_ext}})
"""


def _extension(root, imports, ending):
    project = projects.setuptools(root)
    project.write(
        {
            "setup.py": _READS_SETTINGS + _EXTENSION.format(imports=imports, ending=ending),
            "csrc/extra.c": _function("extra", "LEVEL"),
            "csrc/embeds.c": _CMAKE_FILES["csrc/embeds.c"],
            "csrc/spare.c": _function("spare"),
            **dict.fromkeys(("help.txt", "table.txt"), "1\n"),
        }
    )
    for path in list(project.root.glob("csrc/*.c")):
        path.rename(path.with_suffix(f".{ending}"))
    return project, [
        *_PYTHON_EDITS,
        *_MODULE_EDITS,
        _SETTINGS_EDIT,
        new_version(0),
        bump("csrc/value.h", 1),
        bump("help.txt", None),
        delete(f"csrc/spare.{ending}", None),
    ]


def setuptools(root):
    imports = "from setuptools import Extension\nfrom setuptools.command.build_ext import build_ext"
    project, edits = _extension(root, imports, "c")
    _versioned(project, ["setuptools"], "setuptools.build_meta", SCM)
    return project, [*edits, bump("table.txt", None)]


def cpp_extension(root):
    imports = (
        "from torch.utils.cpp_extension import BuildExtension as build_ext\n"
        "from torch.utils.cpp_extension import CppExtension as Extension"
    )
    project, edits = _extension(root, imports, "cpp")
    _versioned(project, ["setuptools", "ninja"], "setuptools.build_meta", SCM)
    return project, [*edits, bump("table.txt", None)]


_BUILD_RS = """\
fn main() {
    let number = std::fs::read_to_string("help.txt").unwrap();
    std::fs::write(std::env::var("OUT_DIR").unwrap() + "/made.rs", number).unwrap();
    println!("cargo:rerun-if-changed=build.rs");
}
"""
_MACRO = """\
#[proc_macro]
pub fn from_file(_: proc_macro::TokenStream) -> proc_macro::TokenStream {
    std::fs::read_to_string("default.txt").unwrap().parse().unwrap()
}
"""


def cargo(root):
    project = projects.setuptools_rust(root)
    parts = (
        'part::VALUE + include!(concat!(env!("OUT_DIR"), "/made.rs")) + reader::from_file!()'
        ' + include_bytes!("../table.txt")[0] as i32'
    )
    project.replace("src/lib.rs", "part::VALUE", parts)
    project.replace("Cargo.toml", "[dependencies]\n", '[dependencies]\nreader.path = "reader"\n')
    project.write(
        {
            "build.rs": _BUILD_RS,
            "reader/Cargo.toml": (project / "part/Cargo.toml").read_text().replace("part", "reader")
            + "[lib]\nproc-macro = true\n",
            "reader/src/lib.rs": _MACRO,
            **dict.fromkeys(("help.txt", "table.txt", "default.txt"), "1\n"),
        }
    )
    _versioned(project, ["setuptools", "setuptools-rust"], "setuptools.build_meta", SCM)
    return project, [
        *_PYTHON_EDITS,
        add("mod/new.py", "NEW = 1\n", None),
        new_version(0),
        bump("part/src/lib.rs", None),
        bump("table.txt", None),
        bump("help.txt", None),
        bump("default.txt", None),
    ]
