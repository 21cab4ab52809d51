"""The pipeline's commands, run as agents would run them."""

import os
import shutil
import subprocess
from graphlib import TopologicalSorter

import pytest
import yaml

from tests.support import buildkite, projects
from tests.support.running import docker, steps_run, value_of, vbuild

# `artifact download PATTERN FOLDER --step KEY` gives each file the path that it was uploaded with.
# If that starts with the folder's own name, the two are merged.
AGENT = """#!/bin/sh
case "$1" in
    artifact) to=$(realpath "$4") && to=${to%/"${3%%/*}"}
        cd "$STORE/artifacts/$6" && cp --parents $3 "$to" ;;
    annotate) cat >> "$STORE/annotations" ;;
esac
"""


def run_pipeline(project, store, *, pull_request):
    """Each step starts at the top of a fresh checkout. Gives each one's log."""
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
        project.git("clone", project.root.parent, store / key)
        command = ["bash", "-ec", buildkite.script(steps[key])]
        done = subprocess.run(command, cwd=store / key, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        logs[key] = done.stderr
        for pattern in steps[key].get("artifact_paths", ()):
            (path,) = (store / key).glob(pattern)
            saved = store / "artifacts" / key / path.relative_to(store / key)
            saved.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, saved)
    return logs


@pytest.mark.slow
def test_a_subfolders_steps_publish_and_keep_pull_requests_from_the_cache(tmp_path, registry):
    ci = {
        "before": "export WORD='$5'",
        "after": r'echo "$WORD \$HOME" dist/*.whl > "$STORE/published"',
        "cache": f"{registry}/cache",
    }
    project = projects.setuptools(tmp_path / "repository/python").configure(
        ci=ci, image={"repository": registry}
    )
    top = projects.Project(project.root.parent).commit()
    vbuild(project, "render")
    top.commit()
    key = "build-cpu-cp312-x86_64"
    logs = run_pipeline(project, tmp_path / "pull", pull_request=True)
    assert list(logs) == ["check", key, "check-release"]
    assert "--- cpu-cp312-x86_64: build\n" in logs[key]
    logs = run_pipeline(project, tmp_path / "main", pull_request=False)
    assert "no compiler cache was imported from" in logs[key]
    assert "compile" not in str(steps_run(logs["push-cpu-cp312-x86_64"]))
    (wheel,) = (tmp_path / "main/artifacts" / key / "python/dist").glob("*.whl")
    assert value_of(wheel) == 1
    assert (tmp_path / "main/published").read_text() == f"$5 $HOME dist/{wheel.name}\n"
    assert "cpu-cp312-x86_64  ok" in (tmp_path / "main/annotations").read_text()
    assert "    cpu-cp312-x86_64: ok after" in (tmp_path / "main/annotations").read_text()
    assert (wheel.parent / "report.html").exists()
    docker("rmi", f"{registry}:1.0-cpu-cp312")
    docker("buildx", "imagetools", "inspect", f"{registry}:1.0-cpu-cp312")
