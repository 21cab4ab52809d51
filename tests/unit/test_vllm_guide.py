import re
import shlex
import subprocess
import sys

import pytest

from tests.support import buildkite, pypi, vllm
from tests.support.buildkite import read_yaml


@pytest.fixture
def release(tmp_path, monkeypatch, any_source):
    monkeypatch.chdir((made := vllm.project(tmp_path / "vllm")).root)
    return made


def test_the_guides_commands_make_the_22_builds(release, vbuild):
    """Each row counts the wheels of the main package, or the images, or both for a Dockerfile."""
    counts = []
    for builds, stated, line in re.findall(
        r"(?m)^\| (.*) \| (\d) \| `vbuild (.*)` \|$", vllm.GUIDE
    ):
        done = vbuild(*shlex.split(line), "--dry-run")
        assert "warning" not in done.err
        mains = [
            part for part in re.split(r"(?m)^# (?=\S)", done.out) if re.match("c|rocm|xpu", part)
        ]
        images = sum(part.count("--output=type=docker") for part in mains)
        wheels = sum(part.count("--output=type=local") for part in mains)
        counts.append(images + wheels * ("--image" not in line or "--variant" in line))
        assert counts[-1] == int(stated), builds
    assert sum(counts) == 22


def test_the_guides_manifest_renders_both_pipelines(release, vbuild):
    names = [target["name"] for target in vbuild("list", "--all", "--json").json["targets"]]
    assert {"deep-ep-cu129-cp312-aarch64", "triton-cpu-cp312-x86_64", "tpu-cp312-x86_64"} < {*names}
    assert len(names) == 6 + 4 + 1 + 4
    vbuild("render")
    vbuild("render", "--check")
    vbuild("lint", "docker/vbuild")
    files = {
        "buildkite": ".buildkite/vbuild.yml",
        "github-workflows": ".github/workflows/wheels.yml",
    }
    for schema, name in files.items():
        check = [sys.executable, "-m", "check_jsonschema", f"--builtin-schema=vendor.{schema}"]
        subprocess.run([*check, release / name], check=True)
    pipeline, workflow = (read_yaml((release / name).read_text()) for name in files.values())
    steps = {step["key"]: step for step in buildkite.commands_steps(pipeline)}
    pushed = "".join(buildkite.script(steps[key]) for key in steps if key.startswith("push"))
    matrix = workflow["jobs"]["images"]["strategy"]["matrix"]["include"]
    assert pushed.count("--image-name") == sum(len(job["images"].split()) for job in matrix) == 19
    assert "join" in steps["approve-step-docker-hub"]["depends_on"]
    assert workflow["jobs"]["step-docker-hub"]["needs"] == ["images", "join-images"]
    assert "step-docker-hub" not in vbuild("pipeline", "--profile=nightly").out


def test_the_index_takes_a_whole_release_with_the_labels_that_vllm_writes(release, vbuild):
    (dist := release / "dist").mkdir()
    both, intel = ("x86_64", "aarch64"), ("x86_64",)
    made = {
        release.name: {"": both, "+cu129": both, "+cpu": both, "+rocm723": intel, "+xpu": intel},
        "deepep": {"": both, "+cu129": both},
        "triton": {"+cpu": intel},
    }
    for name, labels in made.items():
        for label, arch in ((own, arch) for own in labels for arch in labels[own]):
            pypi.write_wheel(dist, name, f"1.0{label}", {})
            tags = f"cp38-abi3-manylinux_2_28_{arch}"
            next(dist.glob("*-any.whl")).rename(dist / f"{name}-1.0{label}-{tags}.whl")
    folders = vbuild("index", "dist", "--out-dir", "site").out.split()
    assert folders == [f"site/{label}/" for label in ("cpu", "cu129", "cu130", "rocm723", "xpu")]
