"""The GitHub workflow: what its linters say, and its steps run as runners would run them."""

import html
import json
import os
import re
import subprocess
import urllib.request
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from uv import find_uv_bin

from tests import rig
from tests.support import github, projects, pypi, warehouse
from tests.support.fuzz import FULL
from tests.support.projects import REPOSITORY
from tests.support.registries import fetch
from tests.support.running import CPU_BUILDER, PYTHON, docker, image, vbuild

WORKFLOW = ".github/workflows/wheels.yml"


def test_workflows_pass_actionlint_and_zizmor(tmp_path):
    ci = {
        "before": 'echo "$TOKEN" >/dev/null',
        "after": 'echo "$VBUILD_RELEASE_TAG"',
        "secrets": ["TOKEN"],
        "queues": {"gpu": "self-hosted"},
        "shards": 2,
        "steps": [
            {"name": "promote", "after": "images", "approve": True, "run": "true"},
            {"name": "last", "after": "publish", "queue": "self-hosted", "run": "true"},
        ],
    }
    manifest = {**FULL, "ci": ci, "render": {"github": WORKFLOW}, "test": {"gpu_command": "true"}}
    manifest["image"] = {"repository": "ghcr.io/us/project"}
    project = projects.setuptools(tmp_path).write({"versions.json": json.dumps(manifest)})
    vbuild(project, "render")
    env = {**os.environ, "PATH": f"{rig.linters()}:{os.environ['PATH']}"}
    for command in (
        # actionlint 1.7.12 is older than this key.
        ["actionlint", '-ignore=unexpected key "queue" for "concurrency" section'],
        ["zizmor", "--offline", "--persona=pedantic", "--strict-collection"],
    ):
        files = [project / WORKFLOW, REPOSITORY / WORKFLOW]
        done = subprocess.run([*command, *files], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert "pypi-publish" in files[0].read_text()


@pytest.fixture
def world(tmp_path, registry):
    """A project with two variants, and stand-ins for GitHub, PyPI and torch's indexes.

    PyPI has a torch of the same version for another machine, and higher versions of both packages.
    """
    store, origin = tmp_path / "store", tmp_path / "origin.git"
    project = projects.setuptools(tmp_path / "project")

    def write_torch(folder, version):
        files = {"torch/__init__.py": f"built = '{version}'", "torch/version.py": "cuda = None"}
        return pypi.write_wheel(folder, "torch", version, files)

    for label in ("cpu", "avx"):
        write_torch(store / f"www/torch-{label}/torch", f"2.9.1+{label}")
    with ExitStack() as servers:
        host = servers.enter_context(pypi.serve(store / "www"))
        index = servers.enter_context(warehouse.serve())
        for version in ("2.9.1", "99"):
            index.upload(write_torch(tmp_path, version))
        stranger = {"mod/__init__.py": "value = lambda: 'of a stranger'"}
        index.upload(pypi.write_wheel(tmp_path, project.name, "99", stranger))
        index.upload(pypi.write_wheel(tmp_path, "helper", "1", {"helper.py": ""}))
        project.configure(
            torch="2.9.1",
            cpu={"wheel": {"label": False}, "torch_index_url": f"http://{host}/torch-cpu"},
            variants={"avx": {"torch_index_url": f"http://{host}/torch-avx"}},
            ci={"cache": f"{registry}/cache", "lint": ["docker"]},
            render={"github": WORKFLOW, "pipeline": False},
        )
        more = "dependencies = ['torch']\n[tool.setuptools_scm]"
        project.pyproject(["setuptools", "setuptools-scm"], "setuptools.build_meta", more)
        project.replace("pyproject.toml", "version = '1.0'", "dynamic = ['version']")
        vbuild(project, "render")
        project.commit().git("clone", "--bare", ".", origin)
        runner = github.Runner(project / WORKFLOW, origin, store, f"http://{host}", index)

        def tag(name):
            project.git("tag", name)
            project.git("push", "--tags", origin, "main")
            return github.Run(runner, "push", "tag", name)

        def public():
            """All that anyone can download."""
            paths = (path for path in (store / "www").rglob("*") if ".git" not in path.parts)
            return {path: path.read_bytes() for path in paths if path.is_file()} | index.files

        site = f"http://{host}/pages/whl"
        yield SimpleNamespace(
            project=project, runner=runner, pypi=index, site=site, tag=tag, public=public
        )


def installed_by_the_page(world, label, installer):
    """Run the commands of the index's page where PyPI's torch is installed already."""
    with urllib.request.urlopen(f"{world.site}/") as answer:
        page = answer.read().decode().replace("<var>THIS_PAGE</var>", world.site)
    blocks = map(html.unescape, re.findall(r"<pre>(.*?)</pre>", page, re.S))
    (commands,) = (b for b in blocks if b.startswith(installer) and f"/whl/{label}/" in b)
    script = (
        f"uv venv -q --python {PYTHON} /v && . /v/bin/activate && uv pip install -q torch==2.9.1\n"
        f'pip() {{ {PYTHON} -m pip --python /v/bin/python -q "$@"; }}\n{commands}\n'
        "uv pip check -q && python -c 'import mod, torch; print(mod.value(), torch.built)'\n"
        f"uv pip freeze -q | grep {world.project.name}"
    )
    flags = ["--rm", "--network=host", f"--volume={find_uv_bin()}:/usr/bin/uv:ro"]
    flags += [f"--env={name}={world.pypi.url}" for name in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX")]
    said = docker("run", *flags, image(CPU_BUILDER), "bash", "-ec", script).stdout
    return said.replace(world.project.name, "mod").split()


@pytest.mark.slow
def test_a_release_and_each_job_again_end_with_the_right_wheel_and_torch(world):
    run, name = world.tag("v1.0"), world.project.name
    logs = run.all_jobs()
    assert list(logs) == ["check", "build", "check-release", "release", "pypi"]
    ours = [file for file in world.pypi.files if file.startswith(f"{name}-1")]
    assert ours == [f"{name}-1.0-cp312-cp312-manylinux_2_28_x86_64.whl"]
    assert "    cpu-cp312-x86_64: ok after" in (run.artifacts.parent / "summary").read_text()
    assert "csrc/module.c" in (run.artifacts / "report-cpu-x86_64/report.html").read_text()
    before = world.public()
    assert list(run.all_jobs()) == list(logs) and world.public() == before
    for installer in ("pip", "uv"):
        assert installed_by_the_page(world, "avx", installer) == ["1", "2.9.1+avx", "mod==1.0+avx"]
        assert installed_by_the_page(world, "cpu", installer) == ["1", "2.9.1+cpu", "mod==1.0"]


def with_wheels(world, tag, version, text="1", requires=("helper", "torch==2.9.1")):
    """Return a tag's run, with wheels as its build job would have left them."""
    run, files = world.tag(tag), {"mod/__init__.py": f"value = lambda: {text}"}
    for variant, label in (("cpu", ""), ("avx", "+avx")):
        folder, tags = run.artifacts / f"wheels-{variant}", "py3-none-manylinux_2_28_x86_64"
        pypi.write_wheel(folder, world.project.name, version + label, files, requires, tag=tags)
    return run


BUILT = ("check", "build")


def test_overlapping_tags_of_one_commit_are_all_served_and_a_refused_one_changes_nothing(world):
    first, second = with_wheels(world, "v2.0rc1", "2.0rc1"), with_wheels(world, "v2.0", "2.0")
    first.job("check-release")
    second.all_jobs(BUILT)
    first.all_jobs([*BUILT, "check-release"])
    with urllib.request.urlopen(f"{world.site}/avx/{world.project.name}/index.json") as answer:
        assert len(json.load(answer)["files"]) == 2
    assert sum(file.startswith(f"{world.project.name}-2") for file in world.pypi.files) == 2
    before = world.public()
    assert list(second.all_jobs(BUILT)) == ["check-release", "release", "pypi"]
    assert installed_by_the_page(world, "avx", "uv") == ["1", "2.9.1+avx", "mod==2.0+avx"]
    assert installed_by_the_page(world, "cpu", "pip") == ["1", "2.9.1+cpu", "mod==2.0"]

    with pytest.raises(github.JobError, match=r"(?s)^check-release: .*a different file"):
        with_wheels(world, "v2.0-hotfix", "2.0", "2").all_jobs(BUILT)
    with pytest.raises(github.JobError, match=r"(?s)^release: .*by a direct URL"):
        with_wheels(world, "v3.0", "3.0", requires=["a @ https://a.com/a.zip"]).job("release")
    assert world.public() == before


@pytest.mark.slow
def test_each_tag_of_a_commit_builds_its_own_version_and_a_pull_request_writes_no_cache(
    world, registry
):
    project, runner = world.project, world.runner
    runner.variables = {"check": {"vars.VBUILD_INSTALL": str(REPOSITORY)}}
    for run in (world.tag("v1.0rc1"), world.tag("v1.0")):
        log = run.all_jobs()["build"]
        runner.variables = {}
    assert "--cache-from" not in log
    versions = [file.split("-")[1] for file in world.pypi.files if file.startswith(project.name)]
    assert versions == ["99", "1.0rc1", "1.0"]

    assert github.Run(runner, "push", "branch", "feature").all_jobs() == {}
    cache = f"{registry}/cache", f"manifests/cache-{project.name}-cpu-x86_64-ccache"
    before = fetch(*cache), world.public()
    project.set_value(3).commit().git("push", runner.origin, "main")
    logs = github.Run(runner, "pull_request", "branch", "7/merge").all_jobs()
    assert list(logs) == ["check", "build", "check-release"]
    assert before == (fetch(*cache), world.public())
    caches = json.loads(vbuild(project, "cache", "list", "--json").out)["caches"]
    names = {cache["name"] for cache in caches}
    assert {
        "ccache/cpu-x86_64",
        "@untrusted/ccache/cpu-x86_64",
        "@untrusted/uv/cpu-x86_64",
    } <= names
