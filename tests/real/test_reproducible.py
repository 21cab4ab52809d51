"""versions.lock, `--pull`, `--verify` and `--from-wheels`: the same sources give the same wheel."""

import hashlib
import json
import shutil
from types import SimpleNamespace

import pytest

from tests import rig
from tests.support import projects, pypi
from tests.support.running import (
    CPU_BUILDER,
    PYTHON,
    bake,
    build,
    docker,
    image,
    steps_run,
    value_of,
    vbuild,
)

# One requirement is in pyproject.toml, and only the backend knows of the other.
SETUP = """\
import sys
from glob import glob
from setuptools import Extension, setup
macros = []
if "bdist_wheel" in sys.argv:
    import asked, stated
    macros = [("MORE", str(100 * stated.RELEASE + 10 * asked.RELEASE))]
module = Extension("mod._core", sorted(glob("csrc/*.c")), define_macros=macros)
setup(packages=["mod"], ext_modules=[module], setup_requires=["".join(["ask", "edNAME"])])
"""


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """Its URL is in the key of the tools' layers, so the tests share one."""
    with pypi.serve(folder := tmp_path_factory.mktemp("index")) as host:
        yield SimpleNamespace(folder=folder, url=f"http://{host}")


@pytest.fixture
def floating(tmp_path, index, registry):
    """A project whose value is 111 with the first releases of two requirements, and 221 later."""
    project = projects.setuptools(tmp_path)
    project.write({"csrc/extra.c": "int extra(void) { return MORE; }\n"})
    project.write({"setup.py": SETUP.replace("NAME", project.name)})
    project.pyproject(["setuptools", f"stated{project.name}"], "setuptools.build_meta")

    def publish(number, more=""):
        for module in ("stated", "asked"):
            name, files = module + project.name, {f"{module}.py": f"RELEASE = {number}{more}"}
            pypi.write_wheel(index.folder / name, name, str(number), files)

    publish(1)
    # `pin` and `--pull` ask a registry, and the stand-ins are only in the engine.
    for name in (CPU_BUILDER, "ubuntu:24.04"):
        for words in (["tag", image(name)], ["push"], ["rmi"]):
            docker(*words, f"{registry}/{name}")
    env = {"VBUILD_EXTRA_INDEX_URL": index.url, "VBUILD_MIRROR": registry}
    return SimpleNamespace(project=project, publish=publish, env=env)


def test_a_lock_holds_all_that_the_backend_needs_until_it_is_updated(floating):
    project, env = floating.project, floating.env
    asked = f"asked{project.name}"
    assert "warning" not in vbuild(project, "pin", env=env).err
    (locked,) = json.loads((project / "versions.lock").read_text())["targets"].values()
    assert locked["backend_requires"] == [asked] and f"{asked}==1" in locked["build"]
    floating.publish(2)
    assert value_of(build(project, "--pull", env=env).wheel) == 111

    project.replace("setup.py", "setup_requires=[", f'setup_requires=["{asked}>1", ')
    error = build(project, env=env, code=1).target["error"]
    assert f"{asked}>1, which versions.lock lacks" in error and "Run `vbuild pin`" in error
    assert f"{asked}: moved from 1 to 2" in vbuild(project, "pin", "--update", env=env).out
    assert value_of(build(project, env=env).wheel) == 221


@pytest.mark.slow
def test_a_lock_gives_the_same_bytes_on_two_empty_engines_after_a_newer_release(floating):
    project, digests = floating.project, []
    vbuild(project, "pin", env=floating.env)
    for number in (2, 3):
        with rig.private_engine() as engine:
            done = build(project, f"--out-dir=dist/{number}", env={**floating.env, **engine.env})
        assert f"+ stated{project.name}==1" in done.err and value_of(done.wheel) == 111
        digests.append(done.target["sha256"])
        floating.publish(number)
    assert digests[0] == digests[1]


@pytest.mark.slow
def test_plain_docker_takes_the_lock_too_and_a_changed_file_is_refused(floating):
    project, env = floating.project, floating.env
    vbuild(project, "pin", env=env)
    floating.publish(1, "  # Someone has replaced this file.")
    error = build(project, "--cache-scope=other", env=env, code=1).target["error"]
    assert "the very files that versions.lock names" in error
    floating.publish(1)
    floating.publish(2)
    vbuild(project.configure(extra_index_urls=[env["VBUILD_EXTRA_INDEX_URL"]]), "render")
    bake(project, "cpu-cp312-x86_64", **env)
    assert value_of(next(project.root.glob("dist/**/*.whl"))) == 111


def test_without_a_lock_pull_takes_the_newest_releases_and_later_builds_keep_them(floating):
    project, env = floating.project, floating.env
    assert value_of(build(project, env=env).wheel) == 111
    floating.publish(2)
    assert value_of(build(project, "--pull", env=env).wheel) == 221
    done = build(project.set_value(3), env=env)
    assert value_of(done.wheel) == 223
    assert not any("requirements" in step for step in steps_run(done.err))


_RANDOM = """\
import os, pathlib
pathlib.Path("csrc/value.h").write_text(f"#define VALUE 0x{os.urandom(3).hex()}\\n")
pathlib.Path("mod/stamp.py").write_text(repr(os.urandom(8)))
"""


def test_verify_passes_a_rebuild_and_names_what_differs_in_a_random_one(tmp_path):
    project = projects.setuptools(tmp_path)
    done = build(project, "--verify")
    assert "has the same bytes with no cache" in done.err
    before = done.wheel.read_bytes()
    project.write({"setup.py": _RANDOM + projects.SETUP_PY})
    error = build(project, "--verify", code=1).target["error"]
    assert "\n  mod/stamp.py\n" in error and "RECORD" not in error and "__init__" not in error
    assert ".so, in the sections" in error and " .text" in error
    assert done.wheel.read_bytes() == before


@pytest.mark.slow
def test_an_image_holds_the_very_wheel_that_it_was_given(tmp_path):
    project = projects.setuptools(tmp_path).configure(image={})
    tested = build(project, "--out-dir=dist/tested").wheel
    project.set_value(2)
    done = build(project, "--from-wheels=dist/tested", f"--tag={project.name}")
    try:
        program = "import mod; print(mod.value())"
        said = docker("run", "--rm", "--network=none", project.name, "python", "-c", program)
    finally:
        docker("rmi", project.name)
    assert said.stdout == "1\n" and done.wheel.read_bytes() == tested.read_bytes()
    assert not any("compile" in step for step in steps_run(done.err))


_OWN = """\
FROM {base} AS build
COPY . /project
RUN mkdir /out && cd /project/wheel && head -c 8 /dev/urandom >value && \\
    {python} -m zipfile -c /out/{name} value *.dist-info
"""


@pytest.mark.slow
def test_an_own_dockerfiles_image_is_not_built_again_for_the_wheel_in_dist(tmp_path):
    project = projects.Project(tmp_path).configure(dockerfile="Dockerfile", wheel_dir="/out")
    project.configure(name="mod", wheel={"allow": ["metadata"]})
    made = pypi.write_wheel(tmp_path / "wheel", "mod", "1.0", {})
    shutil.unpack_archive(made, made.parent, "zip")
    values = {"base": image(CPU_BUILDER), "python": PYTHON, "name": made.name}
    project.write({"Dockerfile": _OWN.format(**values)})
    assert "\n  value\n" in build(project, "--verify", code=1).target["error"]
    tested = build(project).wheel
    build(project, "--from-wheels=dist", f"--tag={project.name}")
    try:
        inside = docker(
            "run", "--rm", "--network=none", project.name, "sha256sum", f"/out/{made.name}"
        )
    finally:
        docker("rmi", project.name)
    assert inside.stdout.split()[0] == hashlib.sha256(tested.read_bytes()).hexdigest()
    project.write({"README.md": "Another commit."})
    error = build(project, "--from-wheels=dist", f"--tag={project.name}", code=1).target["error"]
    assert "is not the tested one" in error


@pytest.mark.slow
def test_verify_passes_on_the_example(tmp_path):
    flags = ["--cuda=12.9", "--python=3.12", "--verify", f"--out-dir={tmp_path}"]
    assert "has the same bytes" in build(projects.REPOSITORY, *flags).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "version"), [("markupsafe", "3.0.3"), ("ujson", "5.11.0"), ("mapbox-earcut", "2.0.0")]
)
def test_verify_passes_on_a_real_package(name, version, tmp_path):
    vbuild(root := pypi.unpack_sdist(name, version, tmp_path), "init")
    assert "has the same bytes" in build(root, "--verify").err


@pytest.mark.slow
def test_a_commit_after_a_release_does_not_replace_its_image(tmp_path, registry):
    project = projects.setuptools(tmp_path).configure(image={"repository": registry}).commit()
    project.git("tag", "v1.0")
    released = build(project, "--push").target["image"]
    commit = project.set_value(2).commit().git("rev-parse", "HEAD")[:9]
    later = build(project, "--push").target["image"]
    docker("rmi", released, later)
    assert (released, later) == tuple(f"{registry}:1.0{g}-cpu-cp312" for g in ("", f"-g{commit}"))


@pytest.mark.slow
def test_a_tags_build_refuses_a_wheel_that_pypi_would(tmp_path):
    project = projects.setuptools(tmp_path).configure(wheel={"label": False})
    project.replace("pyproject.toml", "[project]\n", "[project]\nclassifiers = ['Private :: No']\n")
    assert "PyPI would refuse" in build(project, "--release-tag=v1.0", code=1).err
    assert not list(project.root.glob("dist/*.whl"))
