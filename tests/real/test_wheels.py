"""From versions.json to a wheel."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests import rig
from tests.support import projects
from tests.support.projects import REPOSITORY
from tests.support.running import (
    BUILDER,
    PYTHON,
    build,
    docker,
    image,
    in_image,
    member,
    value_of,
    vbuild,
)
from vbuild.core.dockerfile import inject_locks


def device_code(wheel):
    listing = in_image(image(BUILDER), wheel, "sh", "-c", "cuobjdump -lelf -lptx */*.so 2>&1; true")
    return set(re.findall(r"sm_\w+\.(?:cubin|ptx)", listing))


def test_the_example_has_exactly_its_gpus_and_imports_on_glibc_2_28(tmp_path):
    done = build(REPOSITORY, "--cuda=12.9", "--cpu", "--python=3.12", "--out-dir", tmp_path)
    cuda, cpu = (Path(target["wheel"]) for target in done.targets)
    assert cuda.name == "saxpy-1.0.0+cu129-cp312-cp312-manylinux_2_28_x86_64.whl"
    assert cpu.name == "saxpy-1.0.0+cpu-cp312-cp312-manylinux_2_28_x86_64.whl"
    assert "Version: 1.0.0+cu129\n" in member(cuda, "/METADATA")
    assert "saxpy-1.0.0+cu129.dist-info/METADATA" in member(cuda, "/RECORD")
    assert device_code(cuda) == {"sm_80.cubin", "sm_90.cubin", "sm_90.ptx"}
    assert device_code(cpu) == set()
    program = "import os, saxpy; print(os.confstr('CS_GNU_LIBC_VERSION'), saxpy.saxpy(2, [3], [1]))"
    for wheel in (cuda, cpu):
        assert in_image(rig.old_linux_image(), wheel, PYTHON, "-c", program) == "glibc 2.28 [7.0]"
    assert "sm_80 sm_90 compute_90" in vbuild(tmp_path, "audit", cuda, cpu).out


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """vbuild as a git URL, an sdist and a wheel."""
    folder = tmp_path_factory.mktemp("vbuild")
    copy = projects.Project(folder / "checkout")
    for name in ("vbuild", "templates"):
        shutil.copytree(
            REPOSITORY / name, copy / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, copy.root)
    copy.commit()
    subprocess.run([sys.executable, "-m", "build", "-o", folder, copy.root], check=True)
    files = {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz"))}
    return {"git": f"git+{copy.root.as_uri()}", **files}


@pytest.mark.parametrize(
    "kind", ["wheel", *(pytest.param(k, marks=pytest.mark.slow) for k in ("git", "sdist"))]
)
def test_an_installed_vbuild_builds_a_project_elsewhere(kind, sources, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python", "install", "-q"]
    subprocess.run(
        [*pip, "--no-compile", "-c", REPOSITORY / "constraints.txt", sources[kind]], check=True
    )
    how = {"command": [tmp_path / "venv/bin/vbuild"]}
    project = projects.cuda(tmp_path / "mes données, v2")
    # One name, so that the three share a compiler cache.
    project.replace("pyproject.toml", project.name, f"{projects.RUN}installed")
    (project / "versions.json").unlink()
    assert "CUDA, C" in vbuild(project, "init", "--cuda=12.9", **how).err
    vbuild(project, "render", **how)
    if kind != "sdist":
        least = {"format": 1, "python": ["3.12"], "cuda": {"12.9": {}}, "cpu": {}}
        project.write({"versions.json": json.dumps(least)})
    wheel = build(project, "--cuda=12.9", **how).wheel
    assert wheel.parent == project / "dist" and "+cu129" in wheel.name
    assert {"sm_75.cubin", "sm_120.cubin", "sm_120.ptx"} < device_code(wheel)
    assert value_of(wheel) == 1


@pytest.mark.parametrize("locked", [False, True])
def test_six_builds_collide_in_a_cache_unless_it_is_locked(locked, tmp_path):
    text = (
        f"FROM {image('busybox')}\nARG N\n"
        f"RUN --mount=type=cache,id=vbuild/{projects.RUN}/{locked},target=/cache \\\n"
        f"    mkdir /cache/in-use && sleep {0.5 if locked else 4} && rmdir /cache/in-use\n"
    )
    (tmp_path / "Dockerfile").write_text(inject_locks(text) if locked else text)

    def fails(_):
        flags = [
            "--network=none",
            "--output=type=cacheonly",
            f"--build-arg=N={os.urandom(8).hex()}",
        ]
        return "File exists" in docker("buildx", "build", *flags, tmp_path, check=locked).stderr

    with ThreadPoolExecutor(6) as pool:
        assert any(list(pool.map(fails, range(6)))) != locked


def test_a_failed_compile_shows_its_first_error_and_leaves_the_folder_alone(tmp_path):
    project = projects.setuptools(tmp_path).write(
        {"csrc/extra.c": "int extra(void) { return oops; }"}
    )
    done = build(project, "--progress=quiet", code=1)
    assert re.search(r"csrc/extra.c:1:\d+: error: .oops. undeclared", done.err)
    assert f"Full log: {done.target['log']}" in done.err
    assert "running bdist_wheel" in Path(done.target["log"]).read_text()
    assert done.target["status"] == "failed" and not (project / "dist").exists()


@pytest.mark.slow
def test_the_first_stage_refuses_an_image_that_does_not_fit(tmp_path):
    project = projects.cuda(tmp_path / "project")
    assert "has no Python 3.27" in build(project.configure(python="3.27"), code=1).err
    project.configure(python="3.12", cuda={"13.0": {}})
    done = build(project, f"--build-arg=BUILD_BASE_IMAGE={image(BUILDER)}", code=1)
    assert "has nvcc 12.9, but the variant is CUDA 13.0" in done.err
    newer = "printf '#!/bin/sh\\necho 99.1.0' > /usr/bin/g++-99; chmod +x /usr/bin/g++-99"
    block = f'{{% extends "vbuild/base.j2" %}}{{% block base %}}RUN {newer}\n{{% endblock %}}'
    other = project.checkout(tmp_path / "other").write({"own/base.j2": block})
    done = build(other.configure(render={"templates": "own"}, env={"CXX": "g++-99"}), code=1)
    assert "has GCC 99.1.0, but CUDA 13.0.3 needs GCC 6 to 15" in done.err
    done = build(project.configure(builder_image="no/such-image:1"), code=1)
    assert "no/such-image" in done.err and "--mirror" in done.err


def test_a_system_library_is_bundled_and_a_builder_rpath_is_stripped(tmp_path):
    project = projects.setuptools(tmp_path).configure(system_packages=["libyaml-devel"])
    project.replace(
        "setup.py", '.c")))', '.c")), libraries=["yaml"], runtime_library_dirs=["/build"])'
    )
    source = "#include <yaml.h>\nint extra(void) { return *yaml_get_version_string(); }\n"
    wheel = build(project.write({"csrc/extra.c": source})).wheel
    assert re.search(r"\.libs/libyaml-", member(wheel, "/RECORD"))
    assert value_of(wheel) == 1 + ord("0")
    assert vbuild(project, "audit", wheel).out.endswith(": ok\n")


@pytest.mark.slow
def test_a_library_from_setup_is_bundled_from_the_builds_library_path(tmp_path):
    make = "mkdir /opt/own; echo 'int own(void) { return 40; }' | "
    make += "gcc -xc - -shared -fPIC -Wl,-soname,libown.so -o /opt/own/libown.so"
    project = projects.setuptools(tmp_path).configure(
        setup={"run": make}, env={"LD_LIBRARY_PATH": "/opt/own", "LDFLAGS": "-L/opt/own"}
    )
    project.replace("setup.py", '.c")))', '.c")), libraries=["own"])')
    project.write({"csrc/extra.c": "int own(void);\nint extra(void) { return own(); }\n"})
    wheel = build(project).wheel
    assert ".libs/libown-" in member(wheel, "/RECORD") and value_of(wheel) == 41


def test_a_long_log_is_kept_whole_and_bad_bytes_do_no_harm(tmp_path):
    noise = "import os\nfor n in range(40000): os.write(1, b'\\xff%d %s\\n' % (n, b'x' * 80))\n"
    project = projects.setuptools(tmp_path).write({"setup.py": noise + projects.SETUP_PY})
    target = build(project, "--progress=quiet").target
    log = Path(target["log"]).read_text()
    assert target["cache_misses"] == 2, "the step's own last lines came through"
    assert len(set(re.findall(r"\ufffd(\d+) x{80}", log))) == 40000
