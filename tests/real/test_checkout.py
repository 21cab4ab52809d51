"""A cold build gives what the checkout would give: its files, its version and its file times."""

import os
import tarfile
import zipfile

import pytest

from tests.support import projects
from tests.support.running import build, member

UPDATES_SUBMODULES = """\
import os, subprocess
if not os.path.exists("PKG-INFO"):
    assert os.path.isdir(".git")
    subprocess.run(["git", "submodule", "update", "--init"], check=True)
"""


def with_dynamic_version(project, requires, backend, more):
    project.pyproject(requires, backend, more)
    return project.replace("pyproject.toml", "version = '1.0'", "dynamic = ['version']")


@pytest.mark.parametrize(
    # The older release lists the files with `git archive`, which needs their contents.
    "plugin",
    ["setuptools-scm", pytest.param("setuptools-scm<8", marks=pytest.mark.slow)],
)
def test_a_backend_that_asks_git_ships_only_what_git_tracks(plugin, tmp_path):
    library = projects.Project(tmp_path / "library").commit()
    project = projects.setuptools(tmp_path / "main")
    with_dynamic_version(
        project, ["setuptools", plugin], "setuptools.build_meta", "[tool.setuptools_scm]"
    )
    project.write(dict.fromkeys(("mod/data.txt", "mod/notes.txt"), "listed by git alone"))
    project.write({".gitattributes": "notes.txt export-ignore\n", "mod/token.txt": "hunter22"})
    project.write({"setup.py": UPDATES_SUBMODULES + projects.SETUP_PY})
    script = "test ! -e .git; echo \"C = '$VBUILD_COMMIT $(git describe --tags)'\" > mod/commit.py"
    project.configure(before_build=script).commit().git("submodule", "add", library.root, "lib")
    project.commit().git("tag", "v3.4.5")
    project.git("worktree", "add", tree := tmp_path / "tree")
    project.root = tree
    project.git("submodule", "update", "--init")
    project.write({".env": "KEY=1", "mod/.env": "KEY=1", "csrc/new.c": "int not_added_yet;"})

    done = build(project, "--sdist", "--secret=id=token,src=mod/token.txt")
    assert "-3.4.5+cpu-" in done.wheel.name and done.target["cache_misses"] == 3
    assert f"'{project.git('rev-parse', 'HEAD').strip()} v3.4.5'" in member(done.wheel, "commit.py")
    with zipfile.ZipFile(done.wheel) as wheel, tarfile.open(*tree.glob("dist/*.gz")) as sdist:
        for names in (wheel.namelist(), sdist.getnames()):
            data = {name.rpartition("/")[2] for name in names if name.endswith((".txt", ".env"))}
            assert "data.txt" in data and not data & {".env", "notes.txt", "token.txt"}


@pytest.mark.slow
def test_a_meson_sdist_has_the_edits_and_no_untracked_file(tmp_path):
    project = projects.meson(tmp_path).commit().set_value(7).write({".env": "KEY=1"})
    build(project, "--sdist")
    with tarfile.open(*tmp_path.glob("dist/*.gz")) as sdist:
        names = {name.partition("/")[2]: name for name in sdist.getnames()}
        assert ".env" not in names and b"VALUE 7" in sdist.extractfile(names["csrc/value.h"]).read()


PLUGINS = {
    "setuptools-git-versioning": "[tool.setuptools-git-versioning]\nenabled = true",
    "versioningit": "[tool.versioningit]",
    "dunamai": "",
}


@pytest.mark.parametrize(
    "plugin",
    [
        "setuptools-git-versioning",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("versioningit", "dunamai")),
    ],
)
def test_any_plugin_gets_the_version_from_git_also_in_a_subfolder(plugin, tmp_path):
    project = projects.setuptools(tmp_path / "checkout/python")
    with_dynamic_version(project, ["setuptools", plugin], "setuptools.build_meta", PLUGINS[plugin])
    if plugin == "dunamai":
        asks = "import dunamai\nsetup(version=dunamai.Version.from_any_vcs().serialize(), "
        project.replace("setup.py", "setup(", asks)
    top = projects.Project(tmp_path / "checkout").commit()
    top.git("tag", "-am", "A release", "v2.5.0")
    assert "-2.5.0+cpu-" in build(project).wheel.name
    if plugin == "setuptools-git-versioning":
        top.commit().git("clone", "--depth=1", top.root.as_uri(), tmp_path / "shallow")
        error = build(tmp_path / "shallow/python", code=1).target["error"]
        assert "[version] its version is 0.0.1" in error and "git fetch --unshallow" in error


MAKEFILE = "all: mod/a.py mod/b.py mod/c.py\nmod/%.py: %.in\n\tcp $< $@\n"


def test_make_and_setuptools_remake_what_they_would_in_the_checkout(tmp_path):
    project = projects.setuptools(tmp_path).write({"Makefile": MAKEFILE})
    project.write({"setup.py": f"import os; os.system('make')\n{projects.SETUP_PY}"})
    for name in "abc":
        project.write({f"mod/{name}.py": "committed = 1", f"{name}.in": "generated = 1"})
    left_by_pip = "build/lib.linux-x86_64-cpython-312/mod/d.py"
    project.write({"mod/d.py": "new = 1"}).commit().write({left_by_pip: "old = 1"})
    project.write({"b.in": "edited = 1", "c.in": "edited = 1", "mod/c.py": "by_hand = 1"})
    order = ["mod/a.py", "a.in", left_by_pip, "mod/d.py", "b.in", "c.in", "mod/c.py"]
    for time, name in enumerate(order):
        os.utime(project / name, (time, time))

    def shipped():
        wheel = build(project).wheel
        return [member(wheel, f"mod/{name}.py").split()[0] for name in "abcd"]

    assert shipped() == ["committed", "edited", "by_hand", "new"]
    os.utime(project / "c.in")
    assert shipped() == ["committed", "edited", "edited", "new"]
