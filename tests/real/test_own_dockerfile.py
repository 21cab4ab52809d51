"""Projects that keep their own Dockerfile."""

import json
import shutil

import pytest

from tests.support import projects
from tests.support.running import build, docker, image, start, value_of, vbuild
from vbuild.common.wheelcheck import packing

VARIABLES = {
    "CUDA_VERSION": "13.0.3",
    "PYTHON_VERSION": "3.12",
    "UBUNTU_VERSION": "24.04",
    "BUILD_BASE_IMAGE": "pytorch/manylinux2_28-builder:cuda13.0",
    "FINAL_BASE_IMAGE": "nvidia/cuda:13.0.3-base-ubuntu24.04",
    "TORCH_CUDA_ARCH_LIST": "8.0 9.0 11.0+PTX",
    "MAX_JOBS": "64",
    "NVCC_THREADS": "1",
}
DOCKERFILE = """\
ARG BUILD_BASE_IMAGE FINAL_BASE_IMAGE
FROM ${BUILD_BASE_IMAGE} AS build
ARG CUDA_VERSION PYTHON_VERSION UBUNTU_VERSION torch_cuda_arch_list max_jobs=64 nvcc_threads=8
COPY . /context
RUN echo $(nvcc --version | grep -o 'release [0-9.]*') $CUDA_VERSION $PYTHON_VERSION \\
    $UBUNTU_VERSION / $torch_cuda_arch_list / $max_jobs $nvcc_threads / $(ls /context) > /seen

FROM ${FINAL_BASE_IMAGE} AS final
COPY --from=build /seen /seen
CMD cat /seen; ls /usr/local/cuda/lib64 | grep -o 'libcudart.so.[0-9]*$'
"""


def test_a_file_of_bake_variables_gives_two_releases_their_arguments(tmp_path):
    variables = {"variable": {name: {"default": value} for name, value in VARIABLES.items()}}
    project = projects.Project(tmp_path).write(
        {
            "docker/versions.json": json.dumps(variables),
            "docker/Dockerfile": DOCKERFILE,
            ".dockerignore": "docker\n",
            "dist/kept": "git ignores this, and Docker does not",
        }
    )
    (project / "versions.json").unlink()
    seen = {
        "13.0": "release 13.0 13.0.3 3.12 24.04 / 8.0 9.0 11.0+PTX / 2 1 / dist\nlibcudart.so.13\n",
        "12.9": "release 12.9 12.9.1 3.12 24.04 / 8.0 9.0 / 2 1 / dist\nlibcudart.so.12\n",
    }
    for release, expected in seen.items():
        done = build(
            project, "-f", "docker/Dockerfile", "--cuda", release, "--jobs=2", "-t", project.name
        )
        assert docker("run", "--rm", "--network=none", project.name).stdout == expected
        assert "max_jobs=2 nvcc_threads=1: as build arguments they are in the cache key" in done.err
        docker("rmi", project.name)
    assert "CUDA 12.9.1 cannot compile for 11.0+PTX: left out" in done.err


def test_wheels_are_taken_from_a_stage_and_audited_and_no_cache_harms_nothing(tmp_path):
    project = projects.Project(tmp_path / "own")
    wheel = build(projects.setuptools(tmp_path / "made")).wheel
    shutil.copy(wheel, project.root)
    text = f"""\
FROM {image("busybox")} AS wheels
ARG N
COPY ["*.whl", "/my wheels/"]
RUN --mount=type=cache,id=vbuild/{project.name}/count,target=/count \\
    echo >> /count/runs; echo RUNS $(wc -l < /count/runs)
FROM wheels
RUN false
"""
    project.write({"Dockerfile": text})
    project.configure(dockerfile="Dockerfile", stage="wheels", wheel_dir="/my wheels")
    done = build(project)
    assert value_of(done.wheel) == 1 and "RUNS 1" in done.err
    assert "RUNS 1" in build(project, "--no-cache").err
    assert "RUNS 2" in build(project, "--build-arg=N=2").err
    assert "Found 0 caches" in vbuild(project, "cache", "list").err
    assert (project / "Dockerfile").read_text() == text
    assert "has no wheel in /etc" in build(project, "--wheel-dir=/etc", code=1).err
    assert "not for cpu-cp313" in build(project.configure(python="3.13"), code=1).err
    project.configure(python="3.12")
    (project / wheel.name).rename(project / wheel.name.replace("2_28", "2_17"))
    assert "rejected wheel is kept" in build(project, code=1).err
    assert list((project / "dist").iterdir()) == [done.wheel]

    next(project.root.glob("*.whl")).unlink()
    packing.retag(wheel, "linux_x86_64", project.root)
    assert build(project).wheel.read_bytes() == wheel.read_bytes()


@pytest.mark.slow
def test_an_own_dockerfile_gets_locks_masked_output_and_exported_layers(tmp_path):
    project, cache = projects.Project(tmp_path / "own"), tmp_path / "cache"
    for name in "ab":
        shutil.copy(build(projects.setuptools(tmp_path / name)).wheel, project.root)
    text = f"""\
FROM {image("busybox")}
COPY *.whl /wheels/
RUN --mount=type=cache,id={project.name},target=/var/cache/apt --mount=type=secret,id=token \\
    mkdir /var/cache/apt/busy && sleep 3 && rmdir /var/cache/apt/busy && \\
    echo {project.name} has $(cat /run/secrets/token)
"""
    project.write({"Dockerfile": text}).configure(dockerfile="Dockerfile", wheel_dir="/wheels")
    flags = "--secret=id=token,env=TOKEN", f"--cache-to=type=local,dest={cache}"
    # Without a lock on the mount, one of two builds at once finds the other's folder there.
    other = project.checkout(tmp_path / "other").replace("Dockerfile", " has ", " also has ")
    beside = start(other, "build")
    done = build(project, *flags, env={"TOKEN": "hunter22"})
    beside.finish()
    assert "has ***" in done.err and "hunter22" not in done.err
    wheels = sorted((project / "dist").iterdir())
    assert len(wheels) == 2 and done.wheel == wheels[0]
    assert [path.name for path in cache.iterdir()] == ["layers"]


@pytest.mark.slow
def test_an_own_dockerfile_takes_a_place_among_the_builds_on_the_chosen_builder(tmp_path):
    one, other = (projects.Project(tmp_path / name) for name in ("one", "other"))
    for project in (one, other):
        text = f"FROM {image('busybox')}\nRUN echo HOLDING $((6 * 7)) {project.name}; sleep 600\n"
        project.write({"Dockerfile": text}).configure(dockerfile="Dockerfile", wheel_dir="/")
    assert "no-such-one" in vbuild(one, "build", env={"VBUILD_BUILDER": "no-such-one"}, code=2).err
    holder = start(one, "build")
    try:
        holder.await_line("HOLDING 42")
        error = build(other, "--max-builds=1", "--lock-timeout=1", code=1).target["error"]
        assert f"a place among the builds, held by process {holder.child.pid}" in error
    finally:
        holder.child.terminate()
    holder.finish(143)


@pytest.mark.slow
def test_a_packages_wheel_from_its_own_dockerfile_does_not_wait_for_the_others(tmp_path):
    project, part = (projects.setuptools(tmp_path / name) for name in ("top", "top/part"))
    wheel = build(part).wheel
    shutil.copy(wheel, part.root)
    part.write({"Dockerfile": "FROM scratch\nCOPY part/*.whl /wheels/\n"})
    own = {"package_dir": "part", "dockerfile": "part/Dockerfile", "wheel_dir": "/wheels"}
    project.configure(packages={"part": own}, before_build="false")
    build(project, code=1)
    assert [path.name for path in (project / "dist").iterdir()] == [wheel.name]
