"""The pipeline's commands, run as agents would run them."""

import os
import shutil
import subprocess
from graphlib import TopologicalSorter

import pytest
import yaml

from tests.support import buildkite, projects
from tests.support.running import docker, value_of, vbuild

AGENT = """#!/bin/sh
case "$1" in
    artifact) cp -r "$STORE/artifacts/." . ;;
    annotate) cat >> "$STORE/annotations" ;;
esac
"""


def run_pipeline(project, store, *, pull_request):
    """Each step gets a fresh checkout. Gives each one's log."""
    pipeline = yaml.safe_load((project / ".buildkite/pipeline.yml").read_text())
    steps = {step["key"]: step for step in buildkite.commands_steps(pipeline)}
    (store / "artifacts").mkdir(parents=True)
    (store / "buildkite-agent").write_text(AGENT)
    (store / "buildkite-agent").chmod(0o755)
    env = {"BUILDKITE": "true", "BUILDKITE_PULL_REQUEST": "7" if pull_request else "false"}
    env |= {"BUILDKITE_BRANCH": "main", "BUILDKITE_PIPELINE_DEFAULT_BRANCH": "main"}
    env = {**os.environ, **env, "STORE": str(store), "PATH": f"{store}:{os.environ['PATH']}"}
    logs = {}
    for key in TopologicalSorter({k: buildkite.needs(s) for k, s in steps.items()}).static_order():
        if pull_request and "if" in steps[key]:
            continue
        project.git("clone", ".", store / key)
        command = ["bash", "-ec", buildkite.script(steps[key])]
        done = subprocess.run(command, cwd=store / key, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        logs[key] = done.stderr
        for pattern in steps[key].get("artifact_paths", ()):
            (path,) = (store / key).glob(pattern)
            saved = store / "artifacts" / path.relative_to(store / key)
            saved.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, saved)
    return logs


@pytest.mark.slow
def test_the_steps_build_publish_and_keep_pull_requests_from_the_cache(tmp_path, registry):
    ci = {
        "before": "export WORD='$5'",
        "after": r'echo "$WORD \$HOME" dist/*.whl > "$STORE/published"',
        "cache": f"{registry}/cache",
    }
    project = projects.setuptools(tmp_path / "project").configure(
        ci=ci, image={"repository": registry}
    )
    vbuild(project, "render")
    project.commit()
    key = "build-cpu-cp312-x86_64"
    logs = run_pipeline(project, tmp_path / "pull", pull_request=True)
    assert list(logs) == ["check", key] and "--- cpu-cp312-x86_64: build\n" in logs[key]
    logs = run_pipeline(project, tmp_path / "main", pull_request=False)
    assert "no compiler cache was imported from" in logs[key]
    assert "--cache-from" not in logs["push-cpu-cp312-x86_64"]
    (wheel,) = (tmp_path / "main/artifacts/dist").glob("*.whl")
    assert value_of(wheel) == 1
    assert (tmp_path / "main/published").read_text() == f"$5 $HOME dist/{wheel.name}\n"
    assert "cpu-cp312-x86_64  ok" in (tmp_path / "main/annotations").read_text()
    docker("rmi", f"{registry}:1.0-cpu-cp312")
    docker("buildx", "imagetools", "inspect", f"{registry}:1.0-cpu-cp312")
