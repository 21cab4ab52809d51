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
    assert "no device code for 8.0" in rejected(
        project.configure(wheel={"device_code": "optional"})
    )
    done = build(project.configure(wheel={"device_code": "any"}))
    assert "warning: [device-code] the wheel has no device code for 8.0" in done.err
    with zipfile.ZipFile(done.wheel) as wheel:
        assert not [name for name in wheel.namelist() if "libcuda" in name]
        (module,) = (name for name in wheel.namelist() if name.endswith(".so"))
        assert b"libcuda.so.1" in wheel.read(module)


def test_what_the_build_saw_to_be_wrong_fails_when_cached_too_until_it_is_waived(tmp_path):
    project = projects.setuptools(tmp_path).replace("pyproject.toml", "'1.0'", "'0.0.0'")
    project.replace("setup.py", '.c")))', '.c")), extra_compile_args=["-march=native"])')
    error = rejected(project)
    assert "[native-cpu] csrc/extra.c was compiled with -march=native" in error
    assert 'add "version" and "native-cpu" to "wheel.allow"' in error
    assert "[native-cpu]" in rejected(project.write({"README.md": "The backend is replayed.\n"}))
    done = build(project.configure(wheel={"allow": ["version", "native-cpu"]}))
    assert done.err.count('"wheel.allow" waives') == 2


SKIPS_ITS_EXTENSION = """\
import subprocess
from setuptools import setup
subprocess.run(["gcc", "-c", "csrc/extra.c", "-no-such-option"])
setup(packages=["mod"])
"""


def test_a_wheel_whose_extension_failed_or_was_never_compiled(tmp_path):
    project = projects.setuptools(tmp_path).write({"setup.py": SKIPS_ITS_EXTENSION})
    assert "[contents] the build called a compiler, but the wheel is pure" in rejected(project)
    downloads = "import shutil; shutil.copy('/usr/lib64/libgomp.so.1', 'mod/libready.so')\n"
    downloads += (
        "import setuptools; setuptools.setup(packages=['mod'], package_data={'': ['*.so']})"
    )
    error = rejected(project.write({"setup.py": downloads}))
    assert "[prebuilt] the build called no compiler" in error and 'add "prebuilt"' in error


@pytest.mark.slow
def test_a_pure_wheel_beside_untouched_c_sources_warns_and_fails_for_cuda(tmp_path):
    project = projects.setuptools(tmp_path / "b")
    project.write({"setup.py": "import setuptools; setuptools.setup(packages=['mod'])"})
    assert "came out pure Python" in rejected(
        project.checkout(tmp_path / "a").configure(**projects.CUDA), "--cuda=12.9"
    )
    assert "warning: [contents] the project has csrc/extra.c" in build(project).err


@pytest.mark.slow
def test_a_package_of_cubins_has_the_suffix_that_was_asked_for(tmp_path):
    variants = {"12.9": {"gpu_archs": ["9.0a"]}, "13.0": {"gpu_archs": ["9.0a"]}}
    project = projects.Project(tmp_path, {**projects.CUDA, "cuda": variants})
    setup = "import os, setuptools; os.system('nvcc -cubin -arch=sm_90a k.cu -o mod/k.cubin')\n"
    setup += "setuptools.setup(packages=['mod'], package_data={'': ['*.cubin']})"
    project.write({"setup.py": setup, "k.cu": projects.KERNEL, "mod/__init__.py": ""})
    done = build(project.pyproject(["setuptools"], "setuptools.build_meta"), "--all")
    assert len(done.targets) == 2 and "warning: [" not in done.err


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


_REMOVES_THE_LIBRARY = """
import os, sys
if "bdist_wheel" in sys.argv:
    os.remove("libgone.so")
"""


def test_a_wheel_that_cannot_be_repaired_is_kept(tmp_path):
    project = projects.setuptools(tmp_path)
    project.replace("setup.py", '.c")))', '.c")), libraries=["gone"], library_dirs=["."])')
    project.write({"setup.py": (project / "setup.py").read_text() + _REMOVES_THE_LIBRARY})
    project.write({"csrc/extra.c": "int gone(void); int extra(void) { return gone(); }"})
    script = "echo 'int gone(void) { return 1; }' | cc -shared -fPIC -xc - -o libgone.so"
    error = rejected(project.configure(before_build=script))
    assert "needs libgone.so, which was not found for bundling" in error
