"""The checks use a wheel as its users will, and the repair puts right what it can."""

import shutil
import subprocess
import zipfile

import pytest

from tests import rig
from tests.support import projects, pypi
from tests.support.running import CPU_BUILDER, as_user, build, docker, image, member, vbuild


def library(folder, name, source):
    command = ["cc", "-shared", "-fPIC", "-xc", "-", f"-Wl,-soname,{name}", "-o", folder / name]
    subprocess.run(command, input=source.encode(), check=True)
    return (folder / name).read_bytes()


LINKS_LIKE_A_REAL_PROJECT = """\
import os, shutil, subprocess, sysconfig
from setuptools import Extension, setup
subprocess.run("cc -shared -fPIC engine.c -o mod/libengine.so && cc tool.c", shell=True, check=True)
shutil.copyfile("a.out", "mod/tool")
site = sysconfig.get_path("platlib")
extension = Extension(
    "mod._core", ["csrc/module.c", "csrc/extra.c"],
    extra_objects=[os.path.abspath("mod/libengine.so")],
    libraries=["level", "c10"], library_dirs=[f"{site}/core", f"{site}/torch/lib"],
)
setup(packages=["mod"], ext_modules=[extension], package_data={"mod": ["tool", "*.so"]})
"""
EXTRA = """\
int engine(void), _ZN3c105Error4whatEv(void);
extern int level;
int extra(void) { return engine() + level + _ZN3c105Error4whatEv(); }
"""
COMMAND = """\
import ctypes, multiprocessing, os, core, mod
def main():
    ctypes.c_int.in_dll(core.library, "level").value = 100
    print(mod.value(), flush=True)
    os.execv(f"{mod.__path__[0]}/tool", ["tool"])
"""


def test_modes_paths_a_required_library_and_the_torch_pin_are_put_right(tmp_path):
    (index := tmp_path / "index").mkdir()
    loads = "import ctypes; library = ctypes.CDLL(__path__[0] + '/{}')".format
    core = {"core/liblevel.so": library(tmp_path, "liblevel.so", "int level;")}
    pypi.write_wheel(index, "core", "1.0", {**core, "core/__init__.py": loads("liblevel.so")})
    torch = {
        "torch/lib/libc10.so": library(
            tmp_path, "libc10.so", "int _ZN3c105Error4whatEv() { return 0; }"
        ),
        "torch/version.py": "cuda = None",
        "torch/__init__.py": loads("lib/libc10.so"),
    }
    pypi.write_wheel(index, "torch", "2.13.0", torch)
    project = projects.setuptools(tmp_path / "project").configure(torch="2.13.0")
    more = "dependencies = ['core', 'torch>=2']\n[project.scripts]\nrun = 'mod.cli:main'"
    project.pyproject(["setuptools", "core"], "setuptools.build_meta", more)
    project.write({"setup.py": LINKS_LIKE_A_REAL_PROJECT, "csrc/extra.c": EXTRA})
    project.write({"engine.c": "int engine(void) { return 10; }", "mod/cli.py": COMMAND})
    project.write({"tool.c": '#include <stdio.h>\nint main(void) { puts("tool"); }'})
    project.replace("mod/__init__.py", "from", "import core, torch\nfrom")
    with pypi.serve(index) as host:
        done = build(project, *(f"--{name}-index-url=http://{host}" for name in ("extra", "torch")))
    assert "Requires-Dist: torch==2.13.0\n" in member(done.wheel, "/METADATA")
    assert "liblevel" not in member(done.wheel, "/RECORD") and " without " not in done.err
    for wheel in index.rglob("*.whl"):
        shutil.copy(wheel, done.wheel.parent)
    assert as_user(done.wheel, "run") == "111\ntool\n"


STATIC_TLS = """\
static __thread char cache[1000] __attribute__((tls_model("initial-exec")));
int touch(void) { return ++cache[0]; }
"""
BREAKS_FOR_USERS = """\
import shutil, sysconfig
from setuptools import Extension, setup
shutil.copy(sysconfig.get_path("platlib") + "/core/liblevel.so", "mod")
modules = [Extension(f"mod.{name}", ["tls.c"]) for name in "ab"]
modules.append(Extension("mod._core", ["csrc/module.c", "csrc/extra.c"], libraries=["ibverbs"]))
setup(packages=["mod"], ext_modules=modules, package_data={"mod": ["*.so"]})
"""
INSTALLS_RDMA = """\
echo 'int extra(void) { return 0; }' | cc -shared -fPIC -xc - -o /usr/lib64/libibverbs.so
/sbin/ldconfig
"""


def test_what_would_break_for_users_is_refused_with_its_cause(tmp_path):
    (index := tmp_path / "index").mkdir()
    core = {"core/liblevel.so": library(tmp_path, "liblevel.so", "int level;")}
    pypi.write_wheel(index, "core", "1.0", core)
    project = projects.setuptools(tmp_path / "project").configure(setup={"run": INSTALLS_RDMA})
    more = "dependencies = ['core']\n[project.scripts]\nrun = 'mod.cli:main'"
    project.pyproject(["setuptools", "core"], "setuptools.build_meta", more)
    project.write({"setup.py": BREAKS_FOR_USERS, "tls.c": STATIC_TLS, "csrc/extra.c": ""})
    project.write({"mod/cli.py": "from .kernels import main", "mod/kernels/__init__.py": ""})
    with pypi.serve(index) as host:
        error = build(project, f"--extra-index-url=http://{host}", code=1).target["error"]
    assert "[libraries] mod/liblevel.so is a second copy of core/liblevel.so" in error
    assert "[one-process] each module loads alone" in error and "static TLS block" in error
    assert "[entry-points] the command run cannot start" in error and "'mod.kernels'" in error
    assert "needs libibverbs.so, which loads the machine's drivers" in error
    assert "importlib" not in error and "probe.py" not in error


def test_the_oldest_and_the_free_threaded_pythons_build_and_run(tmp_path):
    """On manylinux, Python 3.9 and 3.10 need libcrypt.so.1, which no policy allows."""
    test = {"command": "python -c 'import mod, sys; print(sys.version_info[1], mod.value())'"}
    project = projects.setuptools(tmp_path).configure(python=["3.9", "3.10", "3.14t"], test=test)
    abis = [target["wheel"].split("-")[-2] for target in build(project).targets]
    assert abis == ["cp39", "cp310", "cp314t"]
    done = vbuild(project, "test", "--python=3.9")
    assert "9 1\n" in done.out + done.err


@pytest.mark.slow
def test_fortran_counts_as_compiled_and_its_runtime_is_bundled(tmp_path):
    source = 'integer function extra() bind(c)\nprint *, "from Fortran"\nextra = 41\nend\n'
    project = projects.meson(tmp_path).write({"csrc/extra.f90": source})
    project.replace("meson.build", "'c')", "'c', 'fortran')").replace(
        "meson.build", "extra.c", "extra.f90"
    )
    wheel = build(project).wheel
    assert ".libs/libgfortran-" in member(wheel, "/RECORD")
    assert "42" in as_user(wheel, "python -c 'import mod; print(mod.value())'").split()


@pytest.mark.slow
def test_by_default_a_wheel_that_links_to_cublas_requires_nvidias_wheel(tmp_path):
    link = "\nfind_package(CUDAToolkit)\ntarget_link_libraries(_core PRIVATE CUDA::cublas)\ninstall"
    project = projects.cuda(tmp_path).replace("CMakeLists.txt", "\ninstall", link)
    source = "int cublasGetProperty(int, int*);\nint extra(void) { int major; "
    project.write({"csrc/extra.c": source + "cublasGetProperty(0, &major); return major; }"})
    test = {"command": "python -c 'import mod; assert mod.value() == 13'"}
    wheel = build(project.configure(builder_image=rig.builder_with_cublas(), test=test)).wheel
    assert "Requires-Dist: nvidia-cublas-cu12>=12.9,<13" in member(wheel, "/METADATA")
    with zipfile.ZipFile(wheel) as archive:
        assert not [name for name in archive.namelist() if "libcublas" in name]


@pytest.mark.slow
def test_a_builder_image_whose_tag_moves_in_its_registry(tmp_path, registry):
    """Unlike the other stand-ins, this one is not in the engine's store, as on a new machine."""

    def publish(number):
        recipe = f"FROM {image(CPU_BUILDER)}\nRUN echo '#define VALUE {number}' >/usr/include/v.h\n"
        output = f"--output=type=image,name={registry}:cpu,push=true,compression=uncompressed"
        docker("buildx", "build", "--network=none", output, "-", input=recipe)
        docker("rmi", f"{registry}:cpu", check=False)

    project = projects.setuptools(tmp_path).write({"csrc/value.h": "#include <v.h>\n"})
    project.configure(builder_image=f"{registry}:cpu")
    for number, flags in ((5, []), (6, ["--pull"])):
        publish(number)
        wheel = build(project, *flags, env={"VBUILD_MIRROR": ""}).wheel
        assert as_user(wheel, "python -c 'import mod; print(mod.value())'") == f"{number}\n"


_REGISTERS = """\
#include <stdio.h>
#include <stdlib.h>
__attribute__((constructor)) static void define_operators(void) {
  const char* first = getenv("REGISTERED_AT");
  if (!first) return (void)setenv("REGISTERED_AT", __FILE__, 1);
  fprintf(stderr, "  what():  Only a single TORCH_LIBRARY can be used to register the namespace. "
    "%400s Previous registration of TORCH_LIBRARY was registered at %s:3; "
    "latest registration was registered at %s:3\\n", "", first, __FILE__);
  for (int n = 0; n < 60; n++) fprintf(stderr, "frame #%d: dlopen\\n", n);
  abort();
}
"""


@pytest.mark.slow
def test_only_builds_of_the_same_operators_need_not_load_together(tmp_path):
    """The libraries abort as torch does, with a message that is as long."""
    project = projects.setuptools(tmp_path).write({"a.c": _REGISTERS, "b.c": _REGISTERS})
    more = 'ext_modules=[Extension("mod._avx2", ["a.c"]), Extension("mod._avx512", ["a.c"]), '
    assert "_avx512" in build(project.replace("setup.py", "ext_modules=[", more)).err
    project.replace("setup.py", '_avx512", ["a.c"]', '_avx512", ["b.c"]')
    error = build(project, code=1).target["error"]
    assert "[one-process]" in error and "Only a single TORCH_LIBRARY" in error
