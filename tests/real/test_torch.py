"""Real torch, from an index on loopback. Those tests are slow: it is gigabytes."""

import os
from contextlib import ExitStack
from functools import cache

import pytest

from tests.support import projects, pypi, readers
from tests.support.edits import check_edits, check_random_edits
from tests.support.environments import PYTHON, Venv
from tests.support.running import build, docker, member, vbuild

CPU, CUDA = "2.13.0", "2.14.1"


@pytest.fixture(scope="module")
def index_of(tmp_path_factory):
    """Gives the variables for an index that has one torch."""

    @cache
    def serve(version):
        folder = tmp_path_factory.mktemp("torch")
        pypi.download(f"torch=={version}", "3.11", folder, "--no-deps")
        return {"VBUILD_TORCH_INDEX_URL": f"http://{servers.enter_context(pypi.serve(folder))}"}

    with ExitStack() as servers:
        yield serve


OPERATOR = """\
#include <ATen/core/Tensor.h>
#include <omp.h>
#include <torch/library.h>
static at::Tensor twice(const at::Tensor& x) { return x.mul(omp_get_max_threads() ? 2 : 0); }
TORCH_LIBRARY(mod, library) { library.def("twice", twice); }
"""
ON_TORCH = """\
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension
flags = {"extra_compile_args": ["-O0", "-g0", "-fopenmp"], "extra_link_args": ["-fopenmp"]}
setup(
    packages=["mod"],
    ext_modules=[CppExtension("mod._ops", ["csrc/ops.cpp"], **flags)],
    cmdclass={"build_ext": BuildExtension},
)
"""
LOADS_OPERATOR = """\
import pathlib, torch
torch.ops.load_library(next(pathlib.Path(__file__).parent.glob("_ops*.so")))
assert torch.ops.mod.twice(torch.ones(1)).item() == 2
"""


@pytest.mark.slow
def test_an_extension_of_real_torch_builds_with_init_and_is_pinned(index_of, tmp_path):
    project = projects.setuptools(tmp_path)
    project.write(
        {"setup.py": ON_TORCH, "csrc/ops.cpp": OPERATOR, "mod/__init__.py": LOADS_OPERATOR}
    )
    project.pyproject(["setuptools", "torch"], "setuptools.build_meta", "dependencies = ['torch']")
    (project / "versions.json").unlink()
    vbuild(project, "init", "--python=3.11", f"--torch={CPU}")
    done = build(project, env=index_of(CPU))
    assert f"Requires-Dist: torch=={CPU}\n" in member(done.wheel, "/METADATA")
    assert "libgomp" not in member(done.wheel, "/RECORD") and "warning: [" not in done.err
    unpinned = build(project.configure(wheel={"pin_torch": False}), env=index_of(CPU))
    assert "Requires-Dist: torch\n" in member(unpinned.wheel, "/METADATA")


@pytest.mark.slow
def test_an_extension_of_real_torch_can_be_sharded(index_of, tmp_path):
    files = {"setup.py": ON_TORCH, "csrc/ops.cpp": OPERATOR, "mod/__init__.py": LOADS_OPERATOR}
    project = projects.setuptools(tmp_path / "project").write(
        {**files, "csrc/more.cpp": "int more;"}
    )
    project.replace("setup.py", '["csrc/ops.cpp"]', '["csrc/more.cpp", "csrc/ops.cpp"]')
    project.configure(python="3.11", torch=CPU, wheel={"pin_torch": True})
    for shard in ("1/2", "2/2"):
        flags = "--shard", shard, f"--cache-to=type=local,dest={tmp_path}/cache"
        assert build(project, *flags, env=index_of(CPU)).target["cache_misses"] == 1
    done = build(project, f"--cache-from=type=local,src={tmp_path}/cache", env=index_of(CPU))
    assert (done.target["cache_hits"], done.target["cache_misses"]) == (2, 0)


@pytest.mark.slow
def test_warm_equals_cold_with_cpp_extension(index_of, tmp_path):
    project, edits = readers.cpp_extension(tmp_path)
    project.configure(python="3.11", torch=CPU, wheel={"pin_torch": True})
    check_edits(project, edits, cold_after_each=True, env=index_of(CPU))


THREE_MODULES = """\
from setuptools import Extension, setup
setup(packages=["mod"], ext_modules=[Extension(f"mod.{n}", [f"csrc/{n}.c"]) for n in "abc"])
"""


def test_torch_starts_once_for_all_modules_and_each_still_loads_alone(tmp_path):
    """With a package of torch's name, which counts its starts."""
    files = {"torch/__init__.py": "open('/tmp/starts', 'a').write('x')", "torch/version.py": ""}
    (index := tmp_path / "index").mkdir()
    pypi.write_wheel(index, "torch", CPU, files)
    project = projects.setuptools(tmp_path / "project")
    project.write({f"csrc/{n}.c": f"int {n}(void) {{ return 0; }}" for n in "abc"})
    project.write({"setup.py": THREE_MODULES, "mod/__init__.py": ""})
    project.configure(
        torch=CPU, wheel={"pin_torch": True}, test={"command": "grep -x x /tmp/starts"}
    )
    with pypi.serve(index) as host:
        env = {"VBUILD_TORCH_INDEX_URL": f"http://{host}"}
        build(project, env=env)
        project.write({"csrc/b.c": "int a(void); int b(void) { return a(); }"})
        assert "undefined symbol: a" in build(project, env=env, code=1).target["error"]


ASKS_FOR_A_GPU = """\
import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
kernels = [CUDAExtension("mod._kernels", ["csrc/kernel.cu"])] if torch.cuda.is_available() else []
setup(packages=["mod"], ext_modules=kernels, cmdclass={"build_ext": BuildExtension})
"""


@pytest.mark.slow
def test_real_torch_reports_an_assumed_gpu(index_of, tmp_path):
    project = projects.setuptools(tmp_path)
    project.write(
        {"setup.py": ASKS_FOR_A_GPU, "csrc/kernel.cu": projects.KERNEL, "mod/__init__.py": ""}
    )
    (project / "versions.json").unlink()
    vbuild(project, "init", "--python=3.11", f"--torch={CUDA}", "--gpu-archs=8.0 9.0+PTX")
    done = build(project, env=index_of(CUDA))
    assert "(sm_80 sm_90 compute_90)" in vbuild(project, "audit", done.wheel).out
    assert "warning: [" not in done.err and "nvidia" not in member(done.wheel, "/METADATA")


@pytest.mark.slow
@pytest.mark.parametrize(("variant", "torch"), [("--cpu", CPU), ("--cuda=13.0", CUDA)])
def test_torchsort_builds_with_init_and_no_edit(variant, torch, index_of, tmp_path):
    root = pypi.unpack_sdist("torchsort", "0.1.10", tmp_path)
    vbuild(root, "init", variant, "--python=3.11", f"--torch={torch}")
    done = build(root, env=index_of(torch))
    record = member(done.wheel, "/RECORD")
    assert ("isotonic_cuda.cpython" in record) == (variant != "--cpu") and ".libs" not in record
    assert done.target["cache_misses"] and "could not cache" not in done.err
    if variant == "--cpu":
        check_random_edits(root, index_of(torch))


SERVING = """\
import torch, vbuild_governor, mod
before = torch.get_num_threads()
version = torch.__version__.partition("+")[0]
print(version, before, vbuild_governor.single_thread(), torch.get_num_threads())
"""


@pytest.mark.slow
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_the_variants_torch_wins_everywhere_and_the_serving_call_reaches_it(index_of, tmp_path):
    index = index_of(CPU)
    project = projects.setuptools(tmp_path).configure(
        python="3.11", torch=CPU, wheel={"pin_torch": True}
    )
    project.pyproject(
        ["setuptools", "torch==2.4.0"], "setuptools.build_meta", "dependencies = ['torch<2.5']"
    )
    done = build(project, "-t", project.name, env=index)
    assert f"Requires-Dist: torch=={CPU}\n" in member(done.wheel, "/METADATA")

    def serve(*flags):
        return docker(
            "run", "--rm", "--network=none", *flags, project.name, "python", "-c", SERVING
        )

    assert serve("--cpus=1").stdout == f"{CPU} 1 True 1\n"
    assert serve("-eOMP_NUM_THREADS=2", "-eVBUILD_AUTO=OMP_NUM_THREADS=2").stdout.endswith(
        " True 1\n"
    )
    assert serve().stdout.endswith(" True 1\n")
    chosen = serve("-eOMP_NUM_THREADS=2", "-eMKL_DYNAMIC=FALSE")
    assert chosen.stdout == f"{CPU} 2 False 2\n" and "your own choice" in chosen.stderr
    docker("rmi", project.name)
    done = build(project.configure(cuda={"12.9": {}}), "--cuda=12.9", env=index, code=1)
    assert "built for CPUs only, but nvcc is CUDA 12.9" in done.err


@pytest.mark.slow
@pytest.mark.skipif(PYTHON != "3.11", reason="the index has torch for that Python")
def test_an_extension_of_real_torch_is_installed_by_name_and_runs_here(index_of, tmp_path):
    project = projects.setuptools(tmp_path / "project")
    project.write(
        {"setup.py": ON_TORCH, "csrc/ops.cpp": OPERATOR, "mod/__init__.py": LOADS_OPERATOR}
    )
    (project / "versions.json").unlink()
    pypi.write_sdist(tmp_path / "www", project.name, "1.0", project)
    venv, env = Venv(tmp_path / "venv"), index_of(CPU)
    venv.pip("install", f"--extra-index-url={env['VBUILD_TORCH_INDEX_URL']}", f"torch=={CPU}")
    with pypi.serve(tmp_path / "www") as host:
        words = [project.name, venv.flag, f"--extra-index-url=http://{host}"]
        assert vbuild(tmp_path, "install", *words, env=env).out == f"{project.name}==1.0+cpu\n"
    program = "import torch, mod; print(torch.ops.mod.twice(torch.tensor(21)).item())"
    assert venv.run(program).stdout == "42\n"
