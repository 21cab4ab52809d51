"""Each setting reaches the build: as a build argument, a step's settings or a bake entry."""

import json

import pytest

from tests.support.targets import first_target
from vbuild.commands.pin.images import base_images
from vbuild.core.manifest import load_manifest


def bake_file(project, vbuild):
    vbuild("render")
    return json.loads((project / "docker/docker-bake.json").read_text())


def test_the_versions_of_the_tools(project):
    tools = {"uv": "0.9.1", "patchelf": "0.9.2", "auditwheel": "6.9.3", "rust": "1.99.0"}
    project.write({"CMakeLists.txt": ""})
    project.configure(tools={**tools, "cmake": "4.0.4", "ninja": "1.0.5"}, rust=True)
    _, arguments, settings = first_target(project)
    assert arguments["VBUILD_TOOLS"].split() == ["uv==0.9.1", "patchelf==0.9.2"]
    assert "auditwheel==6.9.3" in arguments["VBUILD_LIBRARIES"]
    assert arguments["VBUILD_RUST_VERSION"] == "1.99.0"
    assert {*settings.install.build_tools} == {"cmake==4.0.4", "ninja==1.0.5"}


def test_files_of_requirements_and_the_sizes_of_jobs(project):
    project.write({"test.txt": "pytest\n", "image.txt": "uvicorn\n"}).configure(
        test={"requires": ["-r test.txt"]},
        image={"requires": ["-r image.txt"]},
        job_memory_gb=7,
        nvcc_threads=3,
    )
    settings = first_target(project)[2]
    assert settings.install.test_requires == ["pytest"]
    assert settings.install.image_requires == ["uvicorn"]
    assert (settings.compile.job_memory_gb, settings.compile.nvcc_threads) == (7, 3)


@pytest.mark.parametrize(
    ("line", "code"),
    [("--find-links vendor", 2), ("-fvendor", 2), ('-f "https://a.com"', 0), ("-f /opt/wheels", 0)],
)
def test_links_in_a_folder_of_the_project_are_refused(line, code, project, vbuild):
    project.write({"build.txt": line}).configure(build_requires=["-r build.txt"])
    assert ("needs files" in vbuild("build", "--dry-run", code=code).err) == bool(code)


@pytest.mark.parametrize("torch", ["2.9.1", "2.15.0.dev20270104"])
def test_torch_comes_from_pytorchs_index_for_the_variant(torch, project):
    arguments = first_target(project.configure(cuda={"12.8": {"torch": torch}}))[1]
    assert arguments["TORCH_VERSION"] == torch
    assert arguments["VBUILD_TORCH_INDEX_URL"] == "https://download.pytorch.org/whl/cu128"


def test_a_cuda_release_that_the_catalog_lacks_works_with_named_images(project):
    images = {"builder_image": "ours/builder:13.9", "runtime_image": "ours/runtime:13.9"}
    arguments = first_target(project.configure(cuda={"13.9.0": images}))[1]
    assert [arguments[f"{kind}_BASE_IMAGE"] for kind in ("BUILD", "FINAL")] == [*images.values()]


def test_the_rendered_files_mount_the_manifests_secrets(project, vbuild):
    bake_file(project.configure(secrets=["token"]), vbuild)
    assert "--mount=type=secret,id=token" in (project / "docker/Dockerfile").read_text()


def test_the_names_and_groups_of_the_bake_file(project, vbuild):
    project.configure(
        cuda={"12.8": {"torch": ["2.9.1", "2.10.0"]}}, image={"repository": "a.com/b"}
    )
    bake = bake_file(project, vbuild)
    names = ["cu128-torch2_9-cp312-x86_64", "cu128-torch2_10-cp312-x86_64", "cpu-cp312-x86_64"]
    assert bake["group"]["all"]["targets"] == names
    assert bake["group"]["images"]["targets"] == [f"{name}-image" for name in names]
    image = bake["target"]["cpu-cp312-x86_64-image"]
    assert (image["target"], image["tags"]) == ("runtime", ["a.com/b:cpu-cp312-x86_64"])


@pytest.mark.parametrize("abi", ["abi3", "none"])
def test_bake_builds_a_wheel_for_several_pythons_once(abi, project, vbuild):
    project.configure(python=["3.12", "3.13"], wheel={"abi": abi})
    later = bake_file(project, vbuild)["target"]["cpu-cp313-x86_64"]
    assert later["contexts"] == {"repaired": "target:_cpu-cp312-x86_64-repaired"}


def test_a_projects_template_for_one_dockerfile_leaves_the_other_alone(project, vbuild):
    template = '{% extends "vbuild/Dockerfile.cpu.j2" %}{% block deps %}RUN ours\n{% endblock %}'
    project.write({"own/Dockerfile.cpu.j2": template}).configure(render={"templates": "own"})
    vbuild("render")
    texts = [(project / "docker" / name).read_text() for name in ("Dockerfile", "Dockerfile.cpu")]
    assert ["RUN ours" in text for text in texts] == [False, True]


def test_pins_cover_the_base_images_of_profiles_and_named_images(project):
    project.configure(
        profiles={"nightly": {"builder_image": "ours/nightly:1"}},
        images={"serve": {"runtime_image": "ours/serve:1"}},
    )
    assert {"ours/nightly:1", "ours/serve:1"} < {*base_images(load_manifest())}
