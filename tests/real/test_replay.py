"""A rebuild replays what it may, and gives the cold build's wheel."""

import textwrap

import pytest

from tests.support import projects, pypi, readers
from tests.support.edits import check_edits, check_random_edits, ran
from tests.support.readers import bump
from tests.support.running import build, member, start, steps_run, value_of, vbuild

KINDS = ("cmake", "meson", "setuptools", "setuptools_with_cmake", "cargo")


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_warm_equals_cold_however_a_file_is_read(kind, tmp_path):
    check_edits(*getattr(readers, kind)(tmp_path), cold_after_each=True)


def same_as_cold(project, done):
    cold = build(project, "--no-cache", "--out-dir", project.root.with_suffix(".cold"))
    return done.target["sha256"] == cold.target["sha256"]


# A second configure in one folder would turn FAST on, and double the appended line.
_REMEMBERS = """
configure_file(config.h.in config.h)
option(FAST "" ON)
file(APPEND ${CMAKE_BINARY_DIR}/terms.h "+ 10\\n")
add_custom_command(OUTPUT made.c DEPENDS number.txt
    COMMAND sed "s/.*/int made = &;/" ${CMAKE_SOURCE_DIR}/number.txt >> made.c VERBATIM)
target_sources(_core PRIVATE made.c)
target_include_directories(_core PRIVATE ${CMAKE_BINARY_DIR})
"""
_ADDS_UP = """\
#include "config.h"
extern int made;
int extra(void) { return made + FAST
#include "terms.h"
; }
"""


def test_each_kind_of_edit_runs_only_what_saw_it(tmp_path):
    project = projects.cmake(tmp_path).write({"CMakeLists.txt": projects.CMAKE + _REMEMBERS})
    project.write({"config.h.in": "#cmakedefine01 FAST\n", "csrc/extra.c": _ADDS_UP})
    project.write({"number.txt": "100\n", "mod/v1.json": "1", "docs/guide.md": ""})
    (project / "mod/default.json").symlink_to("v1.json")
    assert value_of(build(project.commit()).wheel) == 111

    done = build(project.write({"docs/guide.md": "More."}).commit(), "--jobs=1")
    assert "docs/guide.md changed: nothing ran" in done.err
    done = build(project.write({"mod/v1.json": "2"}))
    assert ran(done) == (0, 0) and member(done.wheel, "default.json") == "2"

    # The first compile of the failed build is on record.
    project.write({"number.txt": "200\n"}).set_value("typo")
    assert "typo" in build(project, "--jobs=2", code=1).target["error"]
    done = build(project.set_value(2))
    assert "csrc/value.h changed: 1 compile and 1 link ran, " in done.err
    assert value_of(done.wheel) == 212 and done.target["cache_hits"] == 0
    assert same_as_cold(project, done)


def test_with_no_change_docker_is_not_asked(tmp_path):
    project = projects.setuptools(tmp_path)
    first, no_docker = build(project), {"DOCKER_HOST": f"unix://{tmp_path}/none"}
    done = build(project, "--jobs=1", env=no_docker)
    assert "nothing has changed" in done.err and done.wheel == first.wheel
    assert done.target["sha256"] == first.target["sha256"]
    build(project, "--pull", env=no_docker, code=3)
    first.wheel.write_text("damaged")
    build(project, env=no_docker, code=3)
    assert not steps_run(build(project).err) and value_of(first.wheel) == 1
    build(project.set_value(2), env=no_docker, code=3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("markupsafe", "3.0.3"),
        ("ujson", "5.11.0"),
        ("mapbox-earcut", "2.0.0"),
        ("contourpy", "1.3.3"),
    ],
)
def test_warm_equals_cold_after_ten_random_edits_to_a_real_package(name, version, tmp_path):
    vbuild(root := pypi.unpack_sdist(name, version, tmp_path), "init")
    build(root)
    check_random_edits(root)


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "set(V ${SKBUILD_PROJECT_VERSION_FULL} CACHE STRING v)",
        "set(V $ENV{VBUILD_VERSION} CACHE STRING v)",
        "file(SHA1 ${CMAKE_SOURCE_DIR}/mod/_version.py hash)\nset(V ${hash} CACHE STRING v)",
    ],
)
def test_a_version_that_the_native_build_reads_is_never_stale(line, tmp_path):
    project, _ = readers.cmake(tmp_path)
    project.replace("pyproject.toml", "[tool.setuptools_scm]\n", readers.SCM)
    uses = 'target_compile_definitions(_core PRIVATE V="${V}")\n'
    project.write({"CMakeLists.txt": f"{projects.CMAKE}{line}\n{uses}"})
    project.write({"csrc/extra.c": "const char v[] = V; int extra(void) { return v[0]; }"})
    check_edits(project, [readers.new_version(None)], cold_after_each=True)


_TWO_MODULES = """\
from setuptools import Extension, setup
modules = [
    Extension(f"mod.{n}", [f"csrc/{n}.c", "csrc/shared.c"], define_macros=[("V", n)]) for n in "ab"
]
setup(packages=["mod"], ext_modules=modules)
"""
_AFTER_THE_LINK = """\
import subprocess
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
class More(build_ext):
    def run(self):
        super().run()
        subprocess.check_call({command!r}.format(*self.get_outputs()), shell=True)
modules = [Extension("mod.a", ["csrc/a.c"])]
setup(packages=["mod"], ext_modules=modules, cmdclass={{"build_ext": More}})
"""
_PASSES_THE_VERSION = """\
from setuptools import Extension, setup
from setuptools_scm import get_version
module = Extension("mod.a", ["csrc/a.c"], define_macros=[("MINOR", get_version().split(".")[1])])
setup(packages=["mod"], ext_modules=[module])
"""
_GUARDED = """\
import os, subprocess
from setuptools import Extension, setup
if not os.path.isdir("unpacked"):
    os.mkdir("unpacked")
    open("unpacked/made.h", "w").write("#define MINOR 2")
    subprocess.check_call(["touch", "unpacked/built"])
module = Extension("mod.a", ["csrc/a.c"], extra_compile_args=["-includeunpacked/made.h"])
setup(packages=["mod"], ext_modules=[module])
"""
_FINDS_PACKAGES = """\
from setuptools import Extension, find_namespace_packages, setup
setup(packages=find_namespace_packages(), ext_modules=[Extension("mod.a", ["csrc/a.c"])])
"""
_SKIPS_A_COMMAND = """\
import os, subprocess
from setuptools import Extension, setup
from setuptools_scm import get_version
if get_version() == "1.1":
    subprocess.check_call(["sh", "-c", "echo OLD = 1 >old.txt"])
setup(packages=["mod"], ext_modules=[Extension("mod.a", ["csrc/a.c"])])
"""
_NAMES_THE_VERSION = """\
import subprocess
from setuptools import Extension, setup
from setuptools_scm import get_version
subprocess.check_call(["echo", get_version()])
setup(packages=["mod"], ext_modules=[Extension("mod.a", ["csrc/a.c"])])
"""
_LEAVES_A_FOLDER = """\
import os, sys
if "bdist_wheel" in sys.argv:
    os.system("mkdir -p made; touch made/log")
"""
HABITS = {
    "one source in two modules": (_TWO_MODULES, "", bump("csrc/a.c", None)),
    "a module changed in place": (
        _AFTER_THE_LINK.format(command="objcopy --only-keep-debug {0} {0}.debug && strip {0}"),
        "",
        bump("mod/plain.py", None),
    ),
    "a file made too late to be shipped": (
        _AFTER_THE_LINK.format(command="echo LATE = 1 >mod/late.py"),
        "",
        bump("mod/plain.py", 0),
    ),
    "the version as a flag": (_PASSES_THE_VERSION, "", readers.new_version(None)),
    "the version as an argument": (_NAMES_THE_VERSION, "", readers.new_version(None)),
    "a command for one version": (_SKIPS_A_COMMAND, "", readers.new_version(None)),
    "a step behind a guard": (_GUARDED, "", bump("mod/plain.py", 0)),
    "a search for packages": (_FINDS_PACKAGES, "", bump("mod/plain.py", 0)),
    "a search that finds a tool's folder": (
        _FINDS_PACKAGES + _LEAVES_A_FOLDER,
        "",
        bump("mod/plain.py", 0),
    ),
    "a folder moved into place": (
        _TWO_MODULES.replace('["mod"]', '["mod"], package_data={"mod": ["data/**"]}'),
        "mkdir -p new/inner && echo 1 >new/inner/file && mv new mod/data && mkdir /opt/once",
        bump("mod/plain.py", None),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("habit", HABITS)
def test_warm_equals_cold_whatever_setup_py_does(habit, tmp_path):
    setup, before_build, edit = HABITS[habit]
    project, _ = readers.setuptools(tmp_path)
    files = {f"csrc/{name}.c": f"int {name} = 1;\n" for name in "ab"}
    files["csrc/a.c"] = "#ifdef MINOR\nint minor = MINOR;\n#endif\nint a = 1;\n"
    files["csrc/shared.c"] = "extern int V; int value(void) { return V; }"
    project.write({**files, "setup.py": setup, "mod/__init__.py": ""})
    project.configure(before_build=before_build)
    check_edits(project, [edit], cold_after_each=True)


_STAMPS = """\
import os, subprocess
subprocess.check_call("stamp || true", shell=True)
open("mod/seen.py", "w").write(os.environ.get("VBUILD_" + "DIRTY", "not given"))
"""


def test_the_commit_is_given_only_to_a_project_that_names_it(tmp_path):
    project = projects.setuptools(tmp_path).write({"setup.py": _STAMPS + projects.SETUP_PY})
    # Nothing in the sources names it, but the file that this writes does.
    script = "printf 'echo $VBUILD_%s >mod/commit.py' COMMIT | install /dev/stdin /usr/bin/stamp"
    build(project.configure(setup={"run": script}).commit())
    done = build(project.commit())
    assert member(done.wheel, "commit.py") == project.git("rev-parse", "HEAD")
    assert member(done.wheel, "seen.py") == "not given"
    assert 'what "setup" installed names VBUILD_COMMIT, so every command runs' in done.err


@pytest.mark.slow
def test_nothing_is_replayed_unless_the_build_is_incremental(tmp_path):
    project = projects.cmake(tmp_path).configure(incremental=False)
    build(project)
    done = build(project.write({"mod/__init__.py": "value = lambda: 6\n"}))
    assert "replayed" not in done.err and value_of(done.wheel) == 6
    assert done.target["cache_hits"] == 2


@pytest.mark.slow
def test_a_killed_build_keeps_the_records_of_the_commands_that_finished(tmp_path):
    project = projects.setuptools(tmp_path)
    waits = 'import time\nprint("compiled", flush=True)\ntime.sleep(int(open("wait").read()))\n'
    waits = "import sys\nif 'bdist_wheel' in sys.argv:\n" + textwrap.indent(waits, "    ")
    running = start(project.write({"setup.py": projects.SETUP_PY + waits, "wait": "600"}), "build")
    running.await_line("] compiled")
    running.child.kill()
    running.child.wait()
    assert ran(build(project.write({"wait": "0"}))) == (0, 0)


_VENDORS = """\
import subprocess
def link(name, *more):
    command = ["cc", "-shared", "-fPIC", f"sdk/{name}.c", f"-Wl,-soname,lib{name}.so", *more]
    subprocess.check_call([*command, "-o", f"sdk/lib{name}.so"])
link("inner")
link("outer", "-Lsdk", "-linner", "-Wl,-rpath,$ORIGIN")
"""


@pytest.mark.slow
def test_a_library_that_only_a_bundled_one_needs_is_not_stale(tmp_path):
    project = projects.setuptools(tmp_path).write({"setup.py": _VENDORS + projects.SETUP_PY})
    project.replace("setup.py", '.c")))', '.c")), libraries=["outer"], library_dirs=["sdk"])')
    calls = "int {1}(void); int {0}(void) {{ return {1}(); }}".format
    project.write({"csrc/extra.c": calls("extra", "outer"), "sdk/outer.c": calls("outer", "inner")})
    for value in (10, 20):
        project.write({"sdk/inner.c": f"int inner(void) {{ return {value}; }}"})
        assert value_of(build(project).wheel) == value + 1


def test_a_wrappers_variable_and_a_download_are_not_stale(tmp_path):
    project = projects.setuptools(tmp_path / "project")
    project.write({"cc.sh": '#!/bin/sh\nexec gcc $MORE "$@"\n'})
    project.write({"csrc/extra.c": "int extra(void) { return LEVEL; }"})
    (project / "cc.sh").chmod(0o755)
    (served := tmp_path / "served").mkdir()
    with pypi.serve(served) as host:
        script = f"export CC=$PWD/cc.sh; curl -fsS --noproxy '*' -o mod/new.py {host}/latest"
        for level in (10, 20):
            (served / "latest").write_text(f"N = {level}")
            done = build(project.configure(before_build=script, env={"MORE": f"-DLEVEL={level}"}))
            assert value_of(done.wheel) == level + 1
        (served / "latest").write_text("N = 30")
        done = build(project.write({"README.md": "More."}))
    assert member(done.wheel, "new.py") == "N = 30" and ran(done) == (0, 0)
    assert '"before_build" used the network, so it will run in the next build too' in done.err


@pytest.mark.slow
def test_a_crate_is_built_again_only_if_what_it_read_has_changed(tmp_path):
    project = projects.setuptools_rust(tmp_path)
    script = "cc -fPIC -c c.c && ar rcsD libc_part.a c.o && export LIBRARY=$PWD"
    links = """fn main() {
        println!("cargo:rustc-link-search={}", std::env::var("LIBRARY").unwrap());
        println!("cargo:rustc-link-lib=static=c_part");
        println!("cargo:rerun-if-changed=build.rs");
    }"""
    part = 'extern "C" { fn in_c() -> i32; }\npub fn value() -> i32 { unsafe { in_c() } }\n'
    project.write({"part/build.rs": links, "part/src/lib.rs": part}).configure(before_build=script)
    project.replace("src/lib.rs", "part::VALUE", "part::value()")
    for value in (1, 2):
        done = build(project.write({"c.c": f"int in_c(void) {{ return {value}; }}"}))
        assert value_of(done.wheel) == value
    done = build(project.replace("src/lib.rs", "part::value()", "part::value() + 10"))
    assert value_of(done.wheel) == 12 and ran(done) == (1, 0)


_GENERATES = """
add_executable(generate generate.c)
add_custom_command(OUTPUT stamp BYPRODUCTS made.h DEPENDS generate
    COMMAND generate COMMAND ${CMAKE_COMMAND} -E touch stamp)
target_sources(_core PRIVATE ${CMAKE_BINARY_DIR}/stamp)
target_include_directories(_core PRIVATE ${CMAKE_BINARY_DIR})
"""
_WRITES_MADE = (
    '#include <stdio.h>\nint main(void) { fputs("#define MADE 10", fopen("made.h", "w%s")); }'
)
_USES_MADE = """\
#if __has_include("made.h")
#include "made.h"
#else
#define MADE 0
#endif
int extra(void) { return MADE; }
"""


@pytest.mark.slow
def test_a_generator_never_finds_its_old_output(tmp_path):
    project = projects.cmake(tmp_path).write({"CMakeLists.txt": projects.CMAKE + _GENERATES})
    build(project.write({"generate.c": _WRITES_MADE % "", "csrc/extra.c": _USES_MADE}))
    # With "x", fopen fails if the file exists.
    done = build(project.write({"generate.c": _WRITES_MADE % "x"}))
    assert value_of(done.wheel) == 11
    done = build(project.write({"generate.c": "int main(void) { return 0; }"}))
    assert value_of(done.wheel) == 1


_TRACES_ITSELF = """\
import ctypes, os
if not (child := os.fork()):
    os._exit(ctypes.CDLL(None).ptrace(0, 0, 0, 0) != 0)
assert not os.waitpid(child, 0)[1]
"""


@pytest.mark.slow
def test_a_build_that_cannot_be_observed_replays_nothing_and_stores_no_object(tmp_path):
    project = projects.setuptools(tmp_path).write({"setup.py": _TRACES_ITSELF + projects.SETUP_PY})
    for value in (1, 2):
        done = build(project.set_value(value))
        assert "used ptrace" in done.err and "the build cannot be observed" in done.err
        assert value_of(done.wheel) == value and not done.target["cache_hits"]
