"""Named images, and what a Dockerfile of the project's own is given for them."""

import json
import re

import pytest

IMAGES = {
    "serve": {
        "user": "root",
        "labels": {"a.commit": "{commit}"},
        "tags": ["s-{version}-{variant}"],
    },
    "jammy": {"from": "serve", "runtime_image": "nvidia/cuda:{cuda_version}-base-ubuntu22.04"},
}
DOCKERFILE = """\
ARG CUDA_VERSION=12.9.1
ARG UBUNTU_VERSION=24.04
ARG FINAL_BASE_IMAGE=nvidia/cuda:${CUDA_VERSION}-base-ubuntu${UBUNTU_VERSION}
FROM scratch AS base
WORKDIR /work
FROM base AS csrc-build
RUN python3 setup.py bdist_wheel
FROM base AS build
RUN cd pkg && python3 setup.py bdist_wheel --dist-dir=out && ls
FROM ${FINAL_BASE_IMAGE} AS serve
"""
VARIABLES = {
    "CUDA_VERSION": "12.9.1",
    "PYTHON_VERSION": "3.12",
    "UBUNTU_VERSION": "24.04",
    "FINAL_BASE_IMAGE": "nvidia/cuda:12.9.1-base-ubuntu24.04",
}


def given(vbuild, flag, *flags):
    return re.findall(rf"{flag}=([^\s']+)", vbuild("build", "--dry-run", *flags).out)


def test_an_image_takes_from_another_and_gets_tags_of_its_own(project, vbuild):
    project.configure(image={"repository": "a.com/mod"}, images=IMAGES).commit()
    tags = [f"a.com/mod:s-VERSION-{end}" for end in ("cu129", "cu129-jammy", "cpu")]
    assert given(vbuild, "--tag", "--all", "--image") == tags
    assert given(vbuild, "FINAL_BASE_IMAGE", "--image-name=jammy")[-1].endswith(
        "12.9.1-base-ubuntu22.04"
    )
    commit = project.git("rev-parse", "HEAD").strip()
    assert given(vbuild, "a.commit", "--image") == [commit] * 2
    project.write({"new": ""})
    assert given(vbuild, "a.commit", "--cpu", "--image") == [f"{commit}-dirty"]
    assert "They have: serve." in vbuild("build", "--cpu", "--image-name=jammy", code=2).err
    assert "with --image-name" in vbuild("build", "-tone:tag", code=2).err


def test_a_tag_that_two_jobs_would_push_is_an_error_and_a_one_word_entrypoint_warns(
    project, vbuild
):
    project.configure(
        image={"repository": "a.com/mod", "tags": ["latest"], "entrypoint": "mod serve"}
    )
    said = vbuild("render", code=2).err
    assert "pushes both cu129-cp312-x86_64 and cpu-cp312-x86_64 as a.com/mod:latest" in said
    assert 'Did you mean ["mod", "serve"]?' in said


def test_a_commit_needs_git_only_when_an_image_is_built(project, vbuild):
    project.configure(images=IMAGES)
    vbuild("build", "--dry-run")
    assert "needs a commit" in vbuild("build", "--image", code=2).err


@pytest.mark.parametrize(
    ("images", "said"),
    [
        ({"a": {"tags": ["v+1"]}}, 'images.a.tags: "v+1" cannot be a tag'),
        ({"a": {"tags": ["{commit}" * 4]}}, "up to 128"),
        ({"a": {"tags": ["{comit}"]}}, 'Did you mean "commit"'),
        ({"a": {"tags": ["{gpu_archs}"]}}, "cannot be a tag: it gives"),
        ({"a": {"repository": "a.com/Upper"}}, "is not a repository"),
        ({"a": {"tags": "x"}, "b": {"tags": "x"}}, "would have the same tag"),
        ({"a": {"from": "b"}, "b": {"from": "a"}}, "goes in a circle"),
        ({"a": {"from": "ubuntu"}}, 'set "runtime_image"'),
        ({"a": {"runtime_image": "nvidia/cuda:13.0.3-base"}}, "cannot run CUDA 12.9 code"),
        ({"a": {"user": "a\nRUN b"}}, "is not a user"),
        ({"a": {"workdir": "srv"}}, "must start with /"),
        ({"a": {"copy": {"nothing": "/a"}}}, "images.a.copy: there is no nothing"),
        ({"a": {"packages": ["git"]}}, '"system_packages"'),
        ({"a": {"targets": ["cpuu"]}}, '"cpuu" matches no target'),
        ({"arm64": {"workdir": "a"}}, "images.arm64.workdir: "),
        ({"a": {"workdr": "/"}}, 'Did you mean "workdir"'),
    ],
)
def test_an_image_that_cannot_be_is_refused_before_any_build(images, said, project, vbuild):
    project.configure(images=images)
    assert said in vbuild("render", code=2).err


def test_a_tag_with_cuda_in_it_does_not_stop_a_manifest_with_a_cpu_variant(project, vbuild):
    project.configure(image={"tags": ["{cuda_version}-base"]})
    assert given(vbuild, "--tag", "--image") == [f"{project.name}:12.9.1-base"]
    assert "cannot name an image" in vbuild("build", "--cpu", "--image", code=2).err


@pytest.fixture
def like_vllm(project):
    (project / "versions.json").unlink()
    variables = {"variable": {name: {"default": value} for name, value in VARIABLES.items()}}
    return project.write(
        {"docker/versions.json": json.dumps(variables), "docker/Dockerfile": DOCKERFILE}
    )


def test_init_finds_the_stage_that_builds_the_wheel_or_says_that_it_cannot(like_vllm, vbuild):
    def init(*flags):
        said, written = (
            vbuild("init", *flags).err,
            json.loads((like_vllm / "versions.json").read_text()),
        )
        (like_vllm / "versions.json").unlink()
        return written.get("stage"), written.get("wheel_dir"), said

    assert init()[:2] == ("build", "/work/pkg/out")
    assert init("--target=csrc-build")[:2] == ("csrc-build", "/work/dist")
    like_vllm.replace("docker/Dockerfile", "AS build", "AS other")
    stage, _, said = init()
    assert stage is None and "csrc-build and other each build a wheel" in said
    assert 'Did you mean "other"' in vbuild("init", "--target=othr", code=2).err


def test_a_base_image_follows_the_argument_that_it_is_made_from(like_vllm, vbuild):
    def base(*flags):
        return given(vbuild, "FINAL_BASE_IMAGE", "--image", *flags)[-1]

    jammy, flag = "nvidia/cuda:12.9.1-base-ubuntu22.04", "--build-arg=UBUNTU_VERSION=22.04"
    assert (base(), base(flag)) == (VARIABLES["FINAL_BASE_IMAGE"], jammy)
    assert base(flag, "--cuda=13.0", "--mirror=m") == "m/nvidia/cuda:13.0.3-base-ubuntu22.04"
    vbuild("init")
    assert base(flag) == jammy
    like_vllm.configure(cuda={"12.9": {}}, image={"build_args": {"UBUNTU_VERSION": "22.04"}})
    assert base() == jammy
    like_vllm.configure(image={}, build_args={}).replace("docker/Dockerfile", "=24.04", "=22.04")
    assert (base(), base(flag)) == (VARIABLES["FINAL_BASE_IMAGE"], jammy)
    like_vllm.configure(cuda={"12.9": {"runtime_image": "ours:1"}}, image={})
    assert base(flag) == "ours:1"
    assert "FINAL_BASE_IMAGE stays ours:1" in vbuild("build", "--dry-run", flag).err


def test_placeholders_in_an_images_labels_and_environment(project, vbuild):
    project.configure(image={"labels": {"a.version": "v{version}"}, "env": {"AT": "{commit}"}})
    commit = project.commit().git("rev-parse", "HEAD").strip()
    assert given(vbuild, "a.version", "--image") == ["vVERSION"]
    assert given(vbuild, "VBUILD_IMAGE_ENV_AT", "--image")[-1] == commit


def test_an_own_dockerfiles_image_has_its_stage_and_arguments(like_vllm, vbuild):
    vbuild("init", "--target=build", "--wheel-dir=/elsewhere")
    assert json.loads((like_vllm / "versions.json").read_text())["wheel_dir"] == "/elsewhere"
    like_vllm.replace("docker/Dockerfile", "WORKDIR", "ARG AT\nWORKDIR")
    like_vllm.configure(images={"a": {"stage": "csrc-build", "build_args": {"AT": "{commit}"}}})
    commit = like_vllm.commit().git("rev-parse", "HEAD").strip()
    assert given(vbuild, "--target", "--image")[-1] == "csrc-build"
    assert given(vbuild, "=AT", "--image") == [commit]
