"""Pinned downloads are kept, and a tag or a branch is followed."""

import hashlib
import shutil
import subprocess

import pytest

from tests.support import projects, pypi
from tests.support.running import build, value_of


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
def test_pinned_downloads_are_kept_and_a_branch_is_followed(kind, tmp_path):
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
            assert value_of(done.wheel) == 212


@pytest.mark.slow
def test_a_configure_that_clones_a_tag_is_replayed_until_the_tag_moves(tmp_path):
    project, served = projects.cmake(tmp_path / "project"), tmp_path / "served"
    tagged = _repository(served / "tagged", {"ten.h": "#define TEN 10\n"})
    tagged.git("tag", "-am", "One", "v1")
    tagged.git("update-server-info")
    project.write({"csrc/extra.c": '#include "ten.h"\nint extra(void) { return TEN; }'})
    with pypi.serve(served) as host:
        fetches = f"""include(FetchContent)
            FetchContent_Declare(tagged GIT_REPOSITORY http://{host}/tagged/.git GIT_TAG v1)
            FetchContent_MakeAvailable(tagged)
            target_include_directories(_core PRIVATE ${{tagged_SOURCE_DIR}})"""
        build(project.write({"CMakeLists.txt": projects.CMAKE + fetches}).commit())
        assert "used the network" not in build(project.write({"README.md": "1"})).err
        assert "nothing ran" in build(project.write({"README.md": "2"})).err
        tagged.write({"ten.h": "#define TEN 20\n"}).commit().git("tag", "-fam", "Two", "v1")
        tagged.git("update-server-info")
        assert value_of(build(project.write({"README.md": "3"})).wheel) == 21
