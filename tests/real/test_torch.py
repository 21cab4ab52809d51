"""Real torch, from an index on loopback. These are slow: torch is gigabytes."""

import os

import pytest

from tests.support import projects, pypi
from tests.support.running import build, docker, member, vbuild

pytestmark = pytest.mark.slow
CPU, CUDA = "2.13.0", "2.14.1"


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torch")
    for version in (CPU, CUDA):
        pypi.download(f"torch=={version}", "3.11", folder, "--no-deps")
    with pypi.serve(folder) as host:
        yield {"VBUILD_TORCH_INDEX_URL": f"http://{host}"}


@pytest.mark.parametrize(("variant", "torch"), [("--cpu", CPU), ("--cuda=13.0", CUDA)])
def test_torchsort_builds_with_init_and_no_edit(variant, torch, index, tmp_path):
    root = pypi.unpack_sdist("torchsort", "0.1.10", tmp_path)
    vbuild(root, "init", variant, "--python=3.11", f"--torch={torch}")
    done = build(root, env=index)
    record = member(done.wheel, "/RECORD")
    assert ("isotonic_cuda.cpython" in record) == (variant != "--cpu") and ".libs" not in record
    assert done.target["cache_misses"] and "could not cache" not in done.err


SERVING = """\
import torch, vbuild_governor, mod
before = torch.get_num_threads()
version = torch.__version__.partition("+")[0]
print(version, before, vbuild_governor.single_thread(), torch.get_num_threads())
"""


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_the_variants_torch_wins_everywhere_and_the_serving_call_reaches_it(index, tmp_path):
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
