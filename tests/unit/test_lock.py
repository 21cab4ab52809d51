"""versions.lock, resolved by the real uv against indexes on loopback. Docker does not work here."""

import hashlib
import json
import shutil
from types import SimpleNamespace

import pytest

from tests.support import projects, pypi
from tests.support.targets import first_target
from vbuild.core.host import state
from vbuild.core.jobs.projects import open_project
from vbuild.core.manifest import load_manifest
from vbuild.core.render.locked import library_pins, tool_pins

TARGET = "cpu-cp312-x86_64"


@pytest.fixture
def index(project, tmp_path, monkeypatch):
    """The project's only index, with all that its build needs. Torch's is in the folder `own`."""
    (docker := tmp_path / "docker").write_text("#!/bin/sh\necho unknown command >&2; exit 1\n")
    docker.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    folder = tmp_path / "www"

    def add(name, version, requires=(), under="", **how):
        place = folder / under / name.replace("_", "-")
        return pypi.write_wheel(place, name.replace("-", "_"), version, {}, requires, **how)

    target, _, settings = first_target(project.configure(cuda={}))
    for pin in (*tool_pins(target), *library_pins(target), *settings.install.build_tools):
        add(*pin.split("=="))
    add("setuptools", "70", ["part"])
    add("part", "1")
    with pypi.serve(folder) as host:
        monkeypatch.setenv("VBUILD_INDEX_URL", f"http://{host}")
        yield SimpleNamespace(add=add, host=host, folder=folder)


@pytest.fixture
def pin(project, vbuild):
    """Run `vbuild pin`, which cannot pin the images here. Returns its output and the lock."""

    def run(*flags):
        done = vbuild("pin", *flags, code=3)
        done.text = (project / "versions.lock").read_text()
        done.lock = json.loads(done.text)
        return done

    return run


def installed(project):
    """The lines that the build gives to uv, without their hashes."""
    files = dict(first_target(project)[2].lock.files())
    lines = files["build-requirements/locked.txt"].splitlines()
    return [line.partition(" --hash")[0] for line in lines]


def test_without_a_registry_the_requirements_are_locked_by_hash_with_no_address(index, pin):
    wheel = index.add("part", "2")
    done = pin()
    assert "could not pin" in done.err and "buildx plugin is not installed" in done.err
    assert f"could not ask the backend of {TARGET}" in done.err
    assert {"setuptools==70", "part==2"} <= {*done.lock["targets"][TARGET]["build"]}
    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    assert done.lock["hashes"]["part==2"] == [f"sha256:{digest}"]
    assert [line.split("==")[0] for line in done.lock["targets"][TARGET]["tools"]] == [
        "patchelf",
        "uv",
    ]
    assert "127.0.0.1" not in done.text and "http" not in done.text


def test_only_update_moves_a_release_and_check_says_that_it_would(project, index, pin):
    first = pin().text
    assert "not current" not in pin("--check").err
    index.add("part", "2")
    index.add("more", "1")
    assert pin().text == first
    checked = pin("--check")
    assert "part: would move from 1 to 2" in checked.out and "not current" in checked.err
    assert checked.text == first
    project.configure(build_requires=["more"])
    assert pin().out == "more: at 1\n" and "part==1" in installed(project)
    assert pin("--update").out == "part: moved from 1 to 2\n" and "part==2" in installed(project)


MISFITS = [
    (lambda p: p.configure(build_requires=["more"]), "which now requires more"),
    (lambda p: p.replace("pyproject.toml", '"setuptools"', '"setuptools<70"'), "setuptools<70"),
    (lambda p: p.configure(python=["3.13"]), "has nothing for cpu-cp313-x86_64"),
    (lambda p: p.configure(torch="2.9.1"), "the torch for cpu, torch==2.9.1"),
    (lambda p: p.configure(manylinux="2_34"), "now requires wheels for manylinux_2_34"),
    (lambda p: p.write({"versions.lock": "<<<<<<< HEAD"}), "Restore it from git"),
    (lambda p: p.replace("versions.lock", '"format": 1', '"format": 2'), "A newer vbuild"),
    (lambda p: p.replace("versions.lock", '"part==1": [', '"other==1": ['), "no hash for part"),
]


def test_a_lock_that_does_not_fit_stops_the_build(project, index, pin, vbuild):
    pin()
    names = ("versions.json", "versions.lock", "pyproject.toml")
    fitting = {name: (project / name).read_text() for name in names}
    for change, said in MISFITS:
        change(project.write(fitting))
        for command in (["build", "--dry-run"], ["render"]):
            error = vbuild(*command, code=2).err
            assert said in error and "versions.lock" in error


def test_each_target_and_profile_has_the_releases_for_its_python_and_cpu(project, index, pin):
    index.add("part", "2", more="Requires-Python: >=3.13\n")
    index.add("part", "3", tag="py3-none-manylinux_2_28_aarch64")
    project.configure(python=["3.12", "3.13"], cpu_archs=["x86_64", "aarch64"])
    project.configure(profiles={"old": {"build_requires": ["part<2"]}})
    targets = pin().lock["targets"]
    parts = {name: next(r for r in targets[name]["build"] if "part" in r) for name in targets}
    assert parts[TARGET] == parts["old/cpu-cp313-aarch64"] == "part==1"
    assert (parts["cpu-cp313-x86_64"], parts["cpu-cp312-aarch64"]) == ("part==2", "part==3")


def test_torch_and_its_companions_are_those_of_torchs_index(project, index, pin):
    for version in ("2.9.0+cpu", "2.9.1+cpu"):
        index.add("torch", version, ["sympy"], under="own")
    index.add("torchvision", "0.24+cpu", ["torch==2.9.1"], under="own")
    for release in ("torch 2.9.1", "torch 3", "torchvision 0.24", "sympy 1"):
        index.add(*release.split())
    index.add("kernels", "1", ["torch", "torchvision"])
    index.add("kernels", "2", ["torch>=3"])
    project.configure(torch="2.9", torch_index_url=f"http://{index.host}/own")
    project.configure(build_requires=["kernels", "torch==2.8"])
    locked = pin().lock["targets"][TARGET]
    assert locked["torch"] == ["sympy==1", "torch==2.9.1+cpu"]
    assert locked["companions"] == ["torchvision==0.24+cpu"]
    assert "kernels==1" in locked["build"] and "torch" not in str(locked["build"])


def test_a_url_stays_in_the_project_and_its_content_is_locked(project, index, pin, tmp_path):
    url = f"http://{index.host}/direct/{index.add('direct', '1').name}"
    source = projects.Project(tmp_path / "source").pyproject([], "none").commit()
    git = f"{source.name} @ git+file://{source.root}"
    project.configure(build_requires=[f"direct @ {url}", f"{git}@main"])
    done, commit = pin(), source.git("rev-parse", "HEAD").strip()
    assert done.lock["hashes"]["direct @ archive"] and "://" not in done.text
    source.commit()
    project.configure(build_requires=[f"direct @ {url}", f"{git}@main", "part"])
    pin()
    assert {f"direct @ {url}", f"{git}@{commit}"} <= {*installed(project)}
    pin("--update")
    assert f"{git}@{source.git('rev-parse', 'HEAD').strip()}" in installed(project)


def test_what_cannot_be_resolved_leaves_the_lock_as_it_was(project, index, pin, vbuild):
    before = pin().text
    project.configure(build_requires=["no-such-package"])
    error = vbuild("pin", code=1).err
    assert f"could not resolve what {TARGET} requires" in error and "no-such-package" in error
    assert (project / "versions.lock").read_text() == before


def test_a_source_is_locked_by_its_hash_or_commit(project, index, pin, vbuild, tmp_path):
    theirs, on_git = (projects.setuptools(tmp_path / name) for name in ("theirs", "git"))
    sdist = pypi.write_sdist(index.folder, theirs.name, "1.0", theirs)
    packages = {"a": {"source": theirs.name}, "b": {"source": f"git+file://{on_git.commit().root}"}}
    project.configure(packages=packages)
    first = pin()
    assert {key: own["content"] for key, own in first.lock["sources"].items()} == {
        "a": f"sha256:{hashlib.sha256(sdist.read_bytes()).hexdigest()}",
        "b": f"git:{on_git.git('rev-parse', 'HEAD').strip()}",
    }
    assert "://" not in first.text and f"a-{TARGET}" in first.lock["targets"]

    pypi.write_sdist(index.folder, theirs.name, "2.0", theirs.set_value(2))
    on_git.set_value(2).commit()
    shutil.rmtree(state.root())
    opened = open_project(load_manifest(project.root))
    assert {(opened.package_of(key).top / "csrc/value.h").read_text()[-2] for key in "ab"} == {"1"}
    pypi.write_sdist(index.folder, theirs.name, "1.0", theirs)
    shutil.rmtree(state.root())
    assert "which is not the pinned one" in vbuild("build", "--dry-run", code=1).err
    assert "the source of a: moved from 1.0 sha256:" in pin("--update").out
    project.configure(packages={**packages, "a": {"source": f"{theirs.name}<2"}})
    assert 'does not fit the "source" of a' in vbuild("render", code=2).err
