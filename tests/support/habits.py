"""A project for each way in which real builds want to be told of CUDA. None has a manifest.

Each builds a wheel with device code only if its habit is met.
"""

from tests.support import projects

_SETUP_PY = """\
import os, subprocess, sys
from glob import glob
from setuptools import Extension, setup

def gencode(numbers):
    return [f"-gencode=arch=compute_{n},code=sm_{n}" for n in numbers]

flags, libraries = os.environ.get("CUFLAGS", "").split(), []
HABIT
objects = []
if flags is not None and "bdist_wheel" in sys.argv:
    objects = ["kernel.o"]
    subprocess.run(["nvcc", *flags, "-Xcompiler=-fPIC", "-c", "csrc/kernel.cu"], check=True)
extension = Extension(
    "mod._core", sorted(glob("csrc/*.c")), extra_objects=objects,
    libraries=["cudart_static", "stdc++", "rt", *libraries], library_dirs=["/usr/local/cuda/lib64"],
)
setup(packages=["mod"], ext_modules=[extension])
"""
SETUP_HABITS = {
    "asks-torch": """\
import torch
if torch.cuda.is_available():
    capabilities = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    flags = gencode(f"{major}{minor}" for major, minor in capabilities)
else:
    flags = None
""",
    "asks-the-driver": """\
query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
flags = gencode(subprocess.check_output(query, text=True).replace(".", "").split())
""",
    "downloads-a-release": """\
if not os.getenv("MOD_FORCE_BUILD", "FALSE") == "TRUE":
    sys.exit("A released wheel would be downloaded here.")
flags = gencode(os.getenv("MOD_CUDA_ARCHS", "50;80;90").split(";"))
""",
    "splits-on-semicolons": """\
SUPPORTED_ARCHS = {"8.0", "9.0"}
asked = os.environ["TORCH_CUDA_ARCH_LIST"].replace(",", ";").split(";")
flags = gencode(arch.replace(".", "") for arch in asked if arch in SUPPORTED_ARCHS)
libraries = ["cuda"]
""",
    "fixed-gpus": """\
flags = ["-gencode", "arch=compute_86,code=sm_86"] if os.environ.get("MOD_WITH_CUDA") else None
""",
}
_CMAKE_OPTION = """
option(MOD_CUDA "Build the kernels (slow)" OFF)
if(MOD_CUDA)
  enable_language(CUDA)
  target_sources(_core PRIVATE csrc/kernel.cu)
  set_property(TARGET _core PROPERTY CUDA_ARCHITECTURES ${CMAKE_CUDA_ARCHITECTURES})
endif()
install("""
# Enough of torch for a setup.py that only asks about GPUs. test_torch.py has the real one.
STANDIN_TORCH = {
    "torch/__init__.py": "from torch import cuda\n",
    "torch/version.py": "cuda = '12.9'\n",
    "torch/cuda.py": "def is_available(): return False\n",
}


def make(name, root):
    if name == "cmake-option":
        project = projects.cmake(root).replace("CMakeLists.txt", " csrc/*.cu", "")
        project.replace("CMakeLists.txt", "\ninstall(", _CMAKE_OPTION)
    else:
        project = projects.setuptools(root)
        project.write({"setup.py": _SETUP_PY.replace("HABIT\n", SETUP_HABITS[name])})
    (project / "versions.json").unlink()
    return project.write({"csrc/kernel.cu": projects.KERNEL})
