import json
from pathlib import Path

import pytest

from vbuild.commands.lint.run import lint

BUILDER = "pytorch/manylinux2_28-builder:cuda"
ARM = "pytorch/manylinuxaarch64-builder:cuda"
DOCKERFILE = f"""\
ARG CUDA_VERSION=13.0.3 UBUNTU_VERSION=24.04
ARG BUILD_BASE_IMAGE={BUILDER}13.0
ARG FINAL_BASE_IMAGE=nvidia/cuda:${{CUDA_VERSION}}-base-ubuntu${{UBUNTU_VERSION}}
FROM ${{BUILD_BASE_IMAGE}} AS base
FROM base AS build
ARG max_jobs
RUN python3 -m build --wheel
FROM ${{FINAL_BASE_IMAGE}} AS bare
FROM bare
COPY --from=build /dist /dist
"""
MANIFEST = {"format": 1, "python": ["3.12"], "cuda": {"12.9.1": {}, "13.0.3": {}}}
VARIABLES = {
    "CUDA_VERSION": "13.0.3",
    "PYTHON_VERSION": "3.12",
    "BUILD_BASE_IMAGE": f"{BUILDER}13.0",
    "FINAL_BASE_IMAGE": "nvidia/cuda:13.0.3-base-ubuntu24.04",
}


def build(*arguments, options="-f docker/Dockerfile ."):
    return " ".join(["docker build", *(f"--build-arg {a}" for a in arguments), options])


def places():
    result = lint([Path()])
    assert result.errors == []
    return [(finding.rule.value, finding.line) for finding in result.violations]


@pytest.fixture
def found(write):
    write("docker/Dockerfile", DOCKERFILE)
    write("versions.json", json.dumps(MANIFEST))

    def found(*lines, name="ci/build.sh"):
        write(name, "\n".join([*lines, ""]))
        return places()

    return found


@pytest.fixture
def bake_variables(found, write):
    Path("versions.json").unlink()
    variables = {name: {"default": value} for name, value in VARIABLES.items()}
    write("docker/versions.json", json.dumps({"variable": variables}))


@pytest.mark.parametrize(
    ("arguments", "codes"),
    [
        (["CUDA_VERSION=13.0.3", "max_jobs=4"], []),
        (["CUDA_VERSION=13.0"], []),
        (["CUDA_VERSION=12.9.1", f"BUILD_BASE_IMAGE=mirror.example/{BUILDER}12.9"], []),
        (["CUDA_VERSION=$CUDA", "BUILD_BASE_IMAGE"], []),
        (["CUDA_VERSION=12.9.1", 'BUILD_BASE_IMAGE="$IMAGE"'], []),
        (["https_proxy=x", "BUILDKIT_INLINE_CACHE=1", "SOURCE_DATE_EPOCH=0"], []),
        (["UBUNTU_VERSION=22.04", "FINAL_BASE_IMAGE=nvidia/cuda:13.0.3-base-ubuntu22.04"], []),
        (["CUDA_VERSION=13.0.2"], ["VB201"]),
        ([f"BUILD_BASE_IMAGE={BUILDER}13.0-old"], ["VB201"]),
        (["FINAL_BASE_IMAGE=nvidia/cuda:13.0.1-base-ubuntu24.04"], ["VB201"]),
        (["CUDA_VERSION=12.8.1", "BUILD_BASE_IMAGE=$IMAGE"], ["VB201"]),
        (["CUDA_VERSION=12.9.1"], ["VB203"]),
        (["CUDA_VERSION=12.9.1", f"BUILD_BASE_IMAGE={BUILDER}13.0"], ["VB203"]),
        ([f"BUILD_BASE_IMAGE={BUILDER}12.9"], ["VB203"]),
        (["GONE=1"], ["VB204"]),
        (["BUILD_OS=manylinux"], ["VB205"]),
        (["BUILD_BASE_IMAGE=nvidia/cuda:13.0.3-devel-ubuntu22.04"], ["VB201", "VB206"]),
        (["BUILD_BASE_IMAGE=ubuntu:24.04"], ["VB206"]),
    ],
)
def test_arguments(found, arguments, codes):
    assert found(build(*arguments)) == [(code, 1) for code in codes]


def test_a_name_in_the_wrong_case_gets_a_suggestion(found):
    found(build("MAX_JOBS=4"))
    assert '"max_jobs"' in lint([Path()]).violations[0].hint


@pytest.mark.parametrize("more", ["--target bare", '"$@"', "$(more-arguments)", "--target $X"])
def test_a_default_that_may_not_be_used_is_not_reported(found, more):
    assert found(build("CUDA_VERSION=12.9.1", options=f"{more} -f docker/Dockerfile .")) == []


@pytest.mark.usefixtures("bake_variables")
def test_bake_variables_settle_the_default_release_and_the_builds_settle_the_rest(found):
    assert found(
        build("CUDA_VERSION=13.0.2"),
        build("CUDA_VERSION=12.9.0", f"BUILD_BASE_IMAGE={BUILDER}12.9"),
        build("CUDA_VERSION=12.9.1", f"BUILD_BASE_IMAGE={BUILDER}12.9"),
        build("CUDA_VERSION=12.9.1", f"BUILD_BASE_IMAGE={ARM}12.9"),
        build("CUDA_VERSION=12.9.1", f"BUILD_BASE_IMAGE={BUILDER}12.9-old"),
        build(f"BUILD_BASE_IMAGE={ARM}13.0"),
    ) == [("VB201", 1), ("VB202", 2), ("VB202", 5)]


@pytest.mark.parametrize(
    ("script", "resolved"),
    [
        (build("GONE=1", options="docker"), True),
        ("cd docker && " + build("GONE=1", options="."), True),
        (build("GONE=1", options="-f ../docker/Dockerfile .."), True),
        ("cd other-project && " + build("GONE=1"), False),
        (build("GONE=1", options="-f docker/Dockerfile https://example.com/x.git"), False),
        (build("GONE=1", options="-f - ."), False),
    ],
)
def test_arguments_are_held_only_against_a_dockerfile_that_is_sure(found, script, resolved):
    assert found(script) == [("VB204", 1)] * resolved


@pytest.mark.parametrize(
    ("base", "command", "reported"),
    [
        ("ubuntu:22.04", "python3 setup.py bdist_wheel", True),
        ("nvidia/cuda:12.9.1-devel-ubi9", "cd src && A=1 pip wheel .", True),
        ("ubuntu:22.04", "<<EOF\nuv build --wheel\nEOF", True),
        ("nvidia/cuda:12.9.1-devel-rockylinux8", "pip wheel .", False),
        ("ubuntu:22.04", "pip install wheel build && python -m builder", False),
        ("ubuntu:22.04", "python -m build --sdist", False),
    ],
)
def test_a_wheel_on_a_new_glibc_is_reported_at_the_from(found, base, command, reported):
    lines = (f"ARG B={base}", "FROM $B AS a-amd64", "FROM a-${TARGETARCH}", f"RUN {command}")
    assert found(*lines, name="Dockerfile.x") == [("VB206", 2)] * reported


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.sh", "# vbuild: ignore[VB204]\n{}"),
        ("a.sh", "{}  # vbuild: ignore"),
        ("a.yml", "steps:\n  # vbuild: ignore[VB204]\n  - run: |\n      {}"),
        ("a.md", "<!-- vbuild: ignore[VB204] -->\n\n```sh\n{}\n```"),
    ],
)
def test_ignores_in_scripts(found, name, text):
    assert found(text.format(build("GONE=1")), name=name) == []
    assert len(found(text.format(build("GONE=1")).replace("ignore", "note"), name=name)) == 1


@pytest.mark.parametrize("stranger", ['["1.0", "2.0"]', '{"python": "3.12"}', "not JSON"])
def test_without_a_manifest_only_the_cache_rules_apply(found, write, stranger):
    write("versions.json", stranger)
    write("Dockerfile", "FROM ubuntu\nRUN --mount=type=cache,target=/b pip wheel .\n")
    assert found(build("BUILD_OS=x")) == [("VB101", 2)]


def test_an_unrelated_versions_file_does_not_hide_the_manifest_above(found, write):
    write("ci/versions.json", "[]")
    assert found(build("BUILD_OS=x")) == [("VB205", 1)]


def test_a_broken_manifest_is_an_error_beside_the_findings(write):
    write("versions.json", '{"format": 1, "python": ["3.12"],\n"cuda": {')
    write("Dockerfile", "FROM base\nRUN --mount=type=cache,target=/b true\n")
    result = lint([Path()])
    assert (result.exit_code, len(result.violations)) == (2, 1)
    assert result.errors[0].where.startswith("versions.json:2")


def test_a_script_without_a_suffix_is_known_by_its_first_line(found):
    assert found("#!/usr/bin/env bash", build("GONE=1"), name="ci/run") == [("VB204", 2)]


def test_a_build_of_a_dockerfile_without_a_stage(write):
    write("versions.json", json.dumps(MANIFEST))
    write("docker/Dockerfile", "ARG CUDA_VERSION\n")
    write("build.sh", build("CUDA_VERSION=13.0.3", "OTHER=1"))
    assert places() == [("VB204", 1)]


def test_a_manifest_elsewhere_can_be_named(write, vbuild):
    write("docker/Dockerfile", DOCKERFILE)
    write("release.json", json.dumps(MANIFEST))
    write("build.sh", build("UNDECLARED=1"))
    assert vbuild("lint").exit_code == 0
    assert "VB204" in vbuild("lint", "--manifest=release.json").stdout


def test_a_dockerfile_that_is_both_at_the_root_and_beside_the_script_is_not_guessed(found, write):
    write("ci/build.sh", build("UNDECLARED=1"))
    assert places() == [("VB204", 1)]
    write("ci/docker/Dockerfile", DOCKERFILE)
    assert places() == []
