"""The checks that need the builder. tests/unit/test_audit.py has those that need only a wheel."""

import re
import zipfile
from pathlib import Path

import pytest

from tests.support import projects
from tests.support.running import build


def rejected(project, *arguments):
    done = build(project, *arguments, code=1)
    kept = Path(re.search(r"The rejected wheel is kept at (.*)", done.err)[1])
    assert zipfile.is_zipfile(kept) and not (project / "dist").exists()
    return done.target["error"]


def test_a_module_that_does_not_load(tmp_path):
    project = projects.setuptools(tmp_path).write(
        {"csrc/extra.c": "int gone(void);\nint extra(void) { return gone(); }"}
    )
    error = rejected(project)
    assert "[import] mod._core does not load" in error and "undefined symbol: gone" in error
    assert build(project.configure(test={"import": []})).wheel.exists()


def test_the_test_command_sees_the_installed_package_and_can_fail(tmp_path):
    check = (
        "import mod; assert 'site-packages' in mod.__file__; print('it is', mod.value()); exit(3)"
    )
    project = projects.setuptools(tmp_path).configure(test={"command": f'python -c "{check}"'})
    assert '"test.command" failed' in (error := rejected(project)) and "it is 1" in error


def test_a_cuda_wheel_that_came_out_cpu_only(tmp_path):
    project = projects.setuptools(tmp_path, projects.CUDA)
    assert "came out CPU-only" in rejected(project)
    assert build(project.configure(wheel={"device_code": "optional"})).wheel.exists()


@pytest.mark.slow
def test_a_project_that_chooses_its_own_gpus_and_links_to_the_driver(tmp_path):
    own = "\nset_target_properties(_core PROPERTIES CUDA_ARCHITECTURES 90-real)\n"
    own += "find_package(CUDAToolkit)\ntarget_link_libraries(_core PRIVATE CUDA::cuda_driver)\n"
    project = projects.cuda(tmp_path).replace("CMakeLists.txt", "\ninstall", own + "install")
    project.write({"csrc/extra.c": "#include <cuda.h>\nint extra(void) { return cuInit(0); }"})
    assert "no device code for 8.0: it holds sm_90" in rejected(project)
    with zipfile.ZipFile(build(project.configure(wheel={"device_code": "any"})).wheel) as wheel:
        assert not [name for name in wheel.namelist() if "libcuda" in name]
        (module,) = (name for name in wheel.namelist() if name.endswith(".so"))
        assert b"libcuda.so.1" in wheel.read(module)


def test_size_contents_and_glibc(tmp_path):
    rules = {"max_size_mb": 0.001, "must_contain": ["mod/kernels/*"]}
    project = projects.setuptools(tmp_path).configure(wheel=rules, manylinux="2_17")
    project.configure(builder_image="quay.io/pypa/manylinux_2_28_x86_64:latest")
    project.write(
        {
            "csrc/extra.c": "#include <sys/random.h>\n"
            "int extra(void) { int n; return getrandom(&n, 1, 0); }"
        }
    )
    error = rejected(project)
    assert re.search(r"\[size\].*The largest: mod/_core", error) and "mod/kernels/*" in error
    assert re.search(r"mod/_core\S+ .*getrandom.*GLIBC_2.25", error)


@pytest.mark.parametrize("strip", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_symbols_are_stripped_unless_they_are_wanted(strip, tmp_path):
    wheel = build(projects.setuptools(tmp_path).configure(wheel={"strip": strip})).wheel
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(".so"))
        assert (b".symtab" in archive.read(name)) != strip


@pytest.mark.slow
def test_two_cold_builds_of_a_cuda_commit_are_the_same_bytes(tmp_path):
    first = projects.cuda(tmp_path / "here").commit()
    first.write({"csrc/when.c": 'const char* when = __DATE__ " " __TIME__ " " __FILE__;'}).commit()
    anonymous = "namespace { __global__ void k() {} struct S { S() { (void)&k; } } s; }"
    first.write({"csrc/anonymous.cu": anonymous}).commit()
    first.git("clone", ".", tmp_path / "somewhere else")
    one, other = (build(root, "--no-cache").target for root in (first, tmp_path / "somewhere else"))
    assert (one["cache_hits"], other["cache_hits"], other["cache_misses"]) == (0, 0, 5)
    assert one["sha256"] == other["sha256"]
