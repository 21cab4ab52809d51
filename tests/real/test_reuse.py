"""What a rebuild keeps follows from what the last build read, and never changes the wheel."""

import hashlib
import shutil
import subprocess

import pytest

from tests.support import projects, pypi, readers
from tests.support.readers import KEPT, STANDS, bump
from tests.support.reuse import check_edits
from tests.support.running import build, member, value_of

KINDS = ("cmake", "meson", "setuptools", "setuptools_with_cmake", "cargo")


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_warm_equals_cold_in_a_kept_build_folder(kind, tmp_path):
    check_edits(*getattr(readers, kind)(tmp_path), cold_after_each=True)


def test_each_kind_of_edit_keeps_what_it_may(tmp_path):
    project, edits = readers.setuptools_with_cmake(tmp_path)
    names = ("version", "tests/test_mod.py", "csrc/value.h", "table.txt", "-mod/spare.py")
    check_edits(project, [edit for edit in edits if edit.name in names], cold_after_each=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("set(V ${SKBUILD_PROJECT_VERSION_FULL} CACHE STRING v)", "may read the version"),
        ("set(V $ENV{VBUILD_VERSION} CACHE STRING v)", "may read the version"),
        (
            "file(SHA1 ${CMAKE_SOURCE_DIR}/mod/_version.py hash)\nset(V ${hash} CACHE STRING v)",
            "read mod/_version.py",
        ),
    ],
)
def test_a_version_that_the_native_build_read_starts_it_clean(line, says, tmp_path):
    project, _ = readers.cmake(tmp_path)
    project.replace("pyproject.toml", "[tool.setuptools_scm]\n", readers.SCM)
    uses = 'target_compile_definitions(_core PRIVATE V="${V}")\n'
    project.write({"CMakeLists.txt": f"{projects.CMAKE}{line}\n{uses}"})
    project.write({"csrc/extra.c": "const char v[] = V; int extra(void) { return v[0]; }"})
    check_edits(project, [readers.new_version(says)], cold_after_each=True)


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
        bump("mod/plain.py", "shipped mod/late.py, a leftover from the last build"),
    ),
    "the version as a flag": (_PASSES_THE_VERSION, "", readers.new_version("by another command")),
    "the version as an argument": (_NAMES_THE_VERSION, "", readers.new_version("other arguments")),
    "a command for one version": (_SKIPS_A_COMMAND, "", readers.new_version("did not run sh")),
    "a step behind a guard": (_GUARDED, "", bump("mod/plain.py", KEPT)),
    "a search for packages": (_FINDS_PACKAGES, "", bump("mod/plain.py", KEPT)),
    "a search that finds a tool's folder": (
        _FINDS_PACKAGES + _LEAVES_A_FOLDER,
        "",
        bump("mod/plain.py", "top_level.txt changed|made/log"),
    ),
    "a folder moved into place": (
        _TWO_MODULES.replace('["mod"]', '["mod"], package_data={"mod": ["data/**"]}'),
        "mkdir -p new/inner && echo 1 >new/inner/file && mv new mod/data && mkdir /opt/once",
        bump("mod/plain.py", None),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("habit", HABITS)
def test_what_a_kept_folder_could_change_is_noticed(habit, tmp_path):
    setup, before_build, edit = HABITS[habit]
    project, _ = readers.setuptools(tmp_path)
    files = {f"csrc/{name}.c": f"int {name} = 1;\n" for name in "ab"}
    files["csrc/a.c"] = "#ifdef MINOR\nint minor = MINOR;\n#endif\nint a = 1;\n"
    files["csrc/shared.c"] = "extern int V; int value(void) { return V; }"
    project.write({**files, "setup.py": setup, "mod/__init__.py": ""})
    project.configure(before_build=before_build)
    check_edits(project, [edit], cold_after_each=True)


@pytest.mark.slow
def test_flags_that_only_a_second_configure_gives_are_not_used(tmp_path):
    late = """\
set_source_files_properties(csrc/extra.c PROPERTIES COMPILE_DEFINITIONS LATE=${LATE}0)
set(LATE 1 CACHE STRING "used before it is set")
"""
    project = projects.cmake(tmp_path).write({"csrc/extra.c": "int extra(void) { return LATE; }"})
    build(project.write({"CMakeLists.txt": projects.CMAKE + late}))
    done = build(project.set_value(2))
    assert "extra.c.o was made by another command" in done.err and value_of(done.wheel) == 2


@pytest.mark.slow
def test_the_commit_counts_only_for_a_build_that_names_it(tmp_path):
    project = projects.setuptools(tmp_path).commit()
    build(project)
    assert STANDS in build(project.commit()).err
    writes = 'import os; open("mod/commit.py", "w").write(repr(os.environ["VBUILD_COMMIT"]))\n'
    build(project.write({"setup.py": writes + projects.SETUP_PY}).commit())
    done = build(project.commit())
    assert KEPT in done.err
    assert project.git("rev-parse", "HEAD").strip() in member(done.wheel, "commit.py")


@pytest.mark.slow
def test_a_compile_error_in_a_kept_folder_is_reported_at_once(tmp_path):
    project = projects.cmake(tmp_path)
    build(project)
    failed = build(project.set_value("nonsense"), code=1)
    assert "nonsense" in failed.target["error"] and "starting again" not in failed.err
    assert value_of(build(project.set_value(4)).wheel) == 4


@pytest.mark.slow
@pytest.mark.parametrize("make", [projects.cmake, projects.meson])
def test_a_python_edit_is_copied_into_the_last_wheel_unless_reuse_is_off(make, tmp_path):
    project = make(tmp_path)
    build(project)
    done = build(project.write({"mod/__init__.py": "value = lambda: 5\n"}))
    assert "copying the edits into the last wheel" in done.err and value_of(done.wheel) == 5
    build(project.configure(incremental=False))
    done = build(project.write({"mod/__init__.py": "value = lambda: 6\n"}))
    assert KEPT not in done.err and value_of(done.wheel) == 6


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
def test_a_generator_that_leaves_an_old_output_or_trips_over_one_gives_a_clean_build(tmp_path):
    project = projects.cmake(tmp_path).write({"CMakeLists.txt": projects.CMAKE + _GENERATES})
    build(project.write({"generate.c": _WRITES_MADE % "", "csrc/extra.c": _USES_MADE}))
    # With "x", fopen fails if the file exists.
    done = build(project.write({"generate.c": _WRITES_MADE % "x"}))
    assert "the build failed in the kept folder" in done.err and value_of(done.wheel) == 11
    done = build(project.write({"generate.c": "int main(void) { return 0; }"}))
    assert "made.h as it was" in done.err and value_of(done.wheel) == 1


_TRACES_ITSELF = """\
import ctypes, os
if not (child := os.fork()):
    os._exit(ctypes.CDLL(None).ptrace(0, 0, 0, 0) != 0)
assert not os.waitpid(child, 0)[1]
"""


@pytest.mark.slow
def test_a_build_that_cannot_be_observed_starts_clean_and_stores_no_object(tmp_path):
    project = projects.setuptools(tmp_path).write({"setup.py": _TRACES_ITSELF + projects.SETUP_PY})
    for value in (1, 2):
        done = build(project.set_value(value))
        assert "uses ptrace itself" in done.err and "the build cannot be observed" in done.err
        assert value_of(done.wheel) == value and not done.target["cache_hits"]
    assert "the source archive cannot be checked" in build(project, "--sdist", code=1).err


def _repository(root, files, *submodules):
    repository = projects.Project(root).write(files).commit()
    for url in submodules:
        repository.git("submodule", "add", "-q", url, "inner")
    repository.commit().git("update-server-info")
    return repository


def _archive(folder, name, files):
    projects.Project(folder / name).write(files)
    archive = shutil.make_archive(folder / name, "tar", folder, name)
    return hashlib.sha256((folder / archive).read_bytes()).hexdigest()


_FETCHES = """
include(FetchContent)
FetchContent_Declare(archive URL {url}/archive.tar URL_HASH SHA256={sha256})
FetchContent_Declare(pinned GIT_REPOSITORY {url}/pinned/.git GIT_TAG {commit})
FetchContent_Declare(moving GIT_REPOSITORY {url}/moving/.git GIT_TAG main)
FetchContent_MakeAvailable(archive pinned moving)
target_include_directories(_core PRIVATE
    ${{archive_SOURCE_DIR}} ${{pinned_SOURCE_DIR}} ${{moving_SOURCE_DIR}})
"""
_WRAPS = {
    "archive": "[wrap-file]\nsource_url = {url}/archive.tar\nsource_filename = archive.tar\n"
    "source_hash = {sha256}\n",
    "pinned": "[wrap-git]\nurl = {url}/pinned/.git\nrevision = {commit}\nclone-recursive = true\n",
    "moving": "[wrap-git]\nurl = {url}/moving/.git\nrevision = main\n",
}
_SUM = '#include "one.h"\n#include "inner/ten.h"\n#include "hundred.h"\n'


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cmake", "meson"])
def test_pinned_downloads_survive_a_clean_build_folder(kind, tmp_path):
    served, project = tmp_path / "served", getattr(projects, kind)(tmp_path / "project")
    subproject = {"meson.build": "project('part')\nfolder = include_directories('.')\n"}
    sha256 = _archive(served, "archive", {**subproject, "one.h": "#define ONE 1\n"})
    moving = _repository(served / "moving", {**subproject, "hundred.h": "#define HUNDRED 100\n"})
    _repository(served / "inner", {"ten.h": "#define TEN 10\n"})
    with pypi.serve(served) as host:
        pinned = _repository(served / "pinned", subproject, f"http://{host}/inner/.git")
        values = {"url": f"http://{host}", "sha256": sha256}
        values["commit"] = pinned.git("rev-parse", "HEAD").strip()
        project.write({"csrc/extra.c": _SUM + "int extra(void) { return ONE + TEN + HUNDRED; }"})
        if kind == "cmake":
            script = "CMakeLists.txt"
            project.write({script: projects.CMAKE + _FETCHES.format(**values)})
        else:
            script = "meson.build"
            project.write({f"subprojects/{n}.wrap": t.format(**values) for n, t in _WRAPS.items()})
            folders = ", ".join(f"subproject('{name}').get_variable('folder')" for name in _WRAPS)
            project.replace(
                script, "subdir: 'mod', i", f"include_directories: [{folders}], subdir: 'mod', i"
            )
        assert value_of(build(project).wheel) == 112
        subprocess.run(["rm", "-rf", "archive.tar", "pinned", "inner"], cwd=served, check=True)
        moving.write({"hundred.h": "#define HUNDRED 200\n"}).commit().git("update-server-info")
        for _ in range(2):
            done = build(project.write({script: (project / script).read_text() + "\n"}))
            assert "in a clean build folder" in done.err and value_of(done.wheel) == 212
