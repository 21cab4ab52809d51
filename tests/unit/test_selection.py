import json

import pytest

from tests.support.fuzz import FULL


@pytest.fixture
def names(project, vbuild):
    project.write({"versions.json": json.dumps(FULL)})
    return lambda *flags: [
        target["name"] for target in vbuild("list", "--json", *flags).json["targets"]
    ]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--python 3.14t", "cu130-cp314t-x86_64 cu130-cp314t-aarch64"),
        ("--cuda cu128 --python 3.12 --torch 2.9", "cu128-torch2.9-cp312-x86_64"),
        ("--cuda 13.0.3 --cpu --python 3.13 --arch arm64", "cu130-cp313-aarch64 cpu-cp313-aarch64"),
        ("cu128-*-cp313-*", "cu128-torch2.9-cp313-x86_64 cu128-torch2.10-cp313-x86_64"),
        ("--all --python 3.14t --arch x86_64", "cu130-cp314t-x86_64 cpu-cp314t-x86_64"),
        ("--profile nightly --python 3.12 --arch x86_64", "cu130-cp312-x86_64"),
    ],
)
def test_selecting(flags, expected, names):
    assert names(*flags.split()) == expected.split()


def test_an_unknown_choice_lists_those_there_are(names, vbuild):
    assert len(names("--all")) == 16
    assert "There is: 12.8, 13.0." in vbuild("list", "--cuda=12.4", code=2).err
    assert 'Did you mean "cpu-cp312-x86_64"' in vbuild("list", "cpu-cp312-x8664", code=2).err
    assert "There is: nightly." in vbuild("list", "--profile=pr", code=2).err


def test_a_profile_wins_over_a_variant_and_a_flag_over_that(names, project, vbuild, monkeypatch):
    project.configure(torch_index_url="https://top.example.com")
    command = ["build", "--dry-run", "cu130-cp312-x86_64", "--profile=nightly"]
    assert "VBUILD_TORCH_INDEX_URL=https://top.example.com " in vbuild(*command[:-1]).out
    assert "VBUILD_TORCH_INDEX_URL=https://example.com/cu130 " in vbuild(*command).out
    monkeypatch.setenv("VBUILD_TORCH_INDEX_URL", "https://env.example.com")
    assert "=https://env.example.com " in vbuild(*command).out
    assert (
        "=https://flag.example.com "
        in vbuild(*command, "--torch-index-url=https://flag.example.com").out
    )


def test_images_are_listed_as_they_will_be_used(project, vbuild):
    digest = "sha256:" + "a" * 64
    project.configure(digests={"ubuntu:24.04": digest})
    (target,) = vbuild("list", "--cpu", "--json", "--mirror=mirror.example.com/hub/").json[
        "targets"
    ]
    assert target["runtime_image"] == f"mirror.example.com/hub/ubuntu:24.04@{digest}"
    assert target["builder_image"].startswith("mirror.example.com/hub/quay.io/pypa/manylinux_2_28")


VARIABLES = {
    "CUDA_VERSION": "12.9.1",
    "PYTHON_VERSION": "3.12",
    "BUILD_BASE_IMAGE": "pytorch/manylinux2_28-builder:cuda12.9@sha256:" + "a" * 64,
    "FINAL_BASE_IMAGE": "nvidia/cuda:${CUDA_VERSION}-base-ubuntu22.04",
    "TORCH_CUDA_ARCH_LIST": "7.0 8.0",
    "BUILD_OS": "manylinux",
    "DEEPGEMM_REF": "abc",
}


def test_bake_variables_are_a_manifest_and_init_converts_them(project, vbuild):
    text = json.dumps({"variable": {name: {"default": value} for name, value in VARIABLES.items()}})
    project.write({"docker/versions.json": text, "docker/Dockerfile": "FROM scratch\n"})
    (project / "versions.json").unlink()
    done = vbuild("list", "--json", "--cuda=13.0")
    (target,) = done.json["targets"]
    assert target["builder_image"] == "pytorch/manylinux2_28-builder:cuda13.0"
    assert target["runtime_image"] == "nvidia/cuda:13.0.3-base-ubuntu22.04"
    assert target["gpu_archs"] == ["8.0"] and "cannot compile for 7.0" in done.err
    step = vbuild("pipeline", "--cuda=13.0").out.partition("- vbuild build ")[2].splitlines()[0]
    assert "# cu130-cp312-x86_64" in vbuild("build", *step.split(), "--dry-run").out
    before = vbuild("list", "--json").json
    vbuild("init", "--ci=buildkite")
    written = json.loads((project / "versions.json").read_text())
    assert (written["dockerfile"], written["build_args"]) == (
        "docker/Dockerfile",
        {"DEEPGEMM_REF": "abc"},
    )
    assert vbuild("list", "--json").json == before
    assert vbuild("render").err == "wrote .buildkite/pipeline.yml\n"
    assert (project / "docker/versions.json").read_text() == text


def test_with_an_own_dockerfile_a_flag_wins_over_the_manifest_in_any_case(project, vbuild):
    project.write({"Dockerfile": "FROM scratch\nARG max_jobs FLAVOUR=a\n"})
    project.configure(dockerfile="Dockerfile", build_args={"max_jobs": "16", "FLAVOUR": ""})
    out = vbuild("build", "--dry-run", "--build-arg=MAX_JOBS=2").out
    assert "=max_jobs=2 " in out and "=FLAVOUR= " in out


def test_settings_that_an_own_dockerfile_cannot_follow_are_named(project, vbuild):
    project.write({"Dockerfile": "FROM scratch\n"}).configure(dockerfile="Dockerfile")
    assert not vbuild("build", "--dry-run").err
    project.configure(test={"command": "pytest"}, image={"entrypoint": "serve"})
    assert "have no effect: image.entrypoint, test\n" in vbuild("build", "--dry-run").err


def test_gpus_given_as_a_build_argument_replace_the_manifests_everywhere(project, vbuild):
    project.configure(gpu_archs=["8.0", "9.0"], env={"ARCHS": "{gpu_archs_cmake}"})
    out = vbuild("build", "--dry-run", "--build-arg=TORCH_CUDA_ARCH_LIST=sm_86").out
    assert "=TORCH_CUDA_ARCH_LIST=8.6 " in out and '{"ARCHS": "86-real"}' in out


@pytest.mark.parametrize("name", ["PYTHON_VERSION", "TORCH_CUDA_ARCH_LIST"])
def test_the_manifests_build_arguments_cannot_change_a_target(name, project, vbuild):
    project.configure(build_args={name: "3.10"})
    assert (
        f"build_args.{name}: is part of the target, and cannot be overridden"
        in vbuild("list", code=2).err
    )


def test_exclude_takes_a_variants_name(project, vbuild):
    project.configure(exclude=["cu129"])
    (target,) = vbuild("list", "--all", "--json").json["targets"]
    assert target["variant"] == "cpu"


def test_an_own_dockerfile_gets_the_arguments_that_it_declares(project, vbuild, monkeypatch):
    text = "FROM scratch\nARG torch_version SOURCE_DATE_EPOCH VBUILD_INDEX_URL\n"
    project.write({"Dockerfile": text}).configure(dockerfile="Dockerfile", torch="2.9.1")
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000")
    out = vbuild("build", "--dry-run", "--index-url=https://a.com/simple").out
    assert "=torch_version=2.9.1 " in out and "=SOURCE_DATE_EPOCH=1700000000 " in out
    assert "=VBUILD_INDEX_URL=https://a.com/simple " in out and "PYTHON_VERSION" not in out


def test_a_profile_selects_all_its_variants(project, vbuild):
    project.configure(profiles={"all-of-them": {}})
    assert len(vbuild("list", "--json", "--profile=all-of-them").json["targets"]) == 2
