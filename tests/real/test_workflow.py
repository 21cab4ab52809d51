"""The GitHub workflow: what its linters say, and its steps run as runners would run them."""

import json
import os
import subprocess

import pytest

from tests import rig
from tests.support import github, projects, pypi
from tests.support.fuzz import FULL
from tests.support.projects import REPOSITORY
from tests.support.registries import fetch
from tests.support.running import value_of, vbuild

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
        ["actionlint"],
        ["zizmor", "--offline", "--persona=pedantic", "--strict-collection"],
    ):
        files = [project / WORKFLOW, REPOSITORY / WORKFLOW]
        done = subprocess.run([*command, *files], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_the_steps_lead_from_tags_to_wheels_and_an_index(tmp_path, registry):
    project = projects.setuptools(tmp_path / "project").configure(
        wheel={"label": False},
        ci={"cache": f"{registry}/cache", "lint": ["docker"]},
        render={"github": WORKFLOW, "pipeline": False},
    )
    project.pyproject(
        ["setuptools", "setuptools-scm"], "setuptools.build_meta", "[tool.setuptools_scm]"
    )
    project.replace("pyproject.toml", "version = '1.0'", "dynamic = ['version']")
    project.write({"old/Dockerfile": "FROM a\nRUN --mount=type=cache,target=/var/cache/apt true\n"})
    vbuild(project, "render")
    origin, store = tmp_path / "origin.git", tmp_path / "store"
    project.commit().git("clone", "--bare", ".", origin)
    (store / "www").mkdir(parents=True)
    with pypi.serve(store / "www") as host:
        runner = github.Runner(origin, store, f"http://{host}")

        def release(version):
            project.set_value(version).commit().git("tag", f"v{version}.0")
            project.git("push", "--tags", origin, "main")
            return runner.run(project / WORKFLOW, "push", "tag", f"v{version}.0")

        runner.variables = {"check": {"vars.VBUILD_INSTALL": str(REPOSITORY)}}
        assert list(release(1)) == ["check", "build", "release", "index", "pypi", "pages"]
        runner.variables = {}
        assert "--cache-from" not in release(2)["build"]
        assert (
            f"cache-{project.name}-cpu-x86_64-ccache"
            in fetch(f"{registry}/cache", "tags/list")["tags"]
        )
        assert [name.split("-")[1] for name in runner.to_pypi] == ["1.0", "2.0"]
        for version in (1, 2):
            options = ["--isolated", "--no-cache-dir", f"--index-url=http://{host}/pages/whl/cpu/"]
            folder = tmp_path / f"download{version}"
            pypi.download(f"{project.name}=={version}.0", "3.12", folder, *options)
            assert value_of(*folder.iterdir()) == version

        assert runner.run(project / WORKFLOW, "push", "branch", "feature") == {}
        before = fetch(f"{registry}/cache", f"manifests/cache-{project.name}-cpu-x86_64-ccache")
        project.set_value(3).commit().git("push", origin, "main")
        assert list(runner.run(project / WORKFLOW, "pull_request", "branch", "7/merge")) == [
            "check",
            "build",
        ]
    assert before == fetch(f"{registry}/cache", f"manifests/cache-{project.name}-cpu-x86_64-ccache")
    names = [
        cache["name"]
        for cache in json.loads(vbuild(project, "cache", "list", "--json").out)["caches"]
    ]
    assert {"ccache/cpu-x86_64", "@untrusted/ccache/cpu-x86_64", "@untrusted/uv/cpu-x86_64"} <= {
        *names
    }
