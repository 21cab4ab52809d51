"""NVIDIA's shared libraries, and the wheels on PyPI that hold them."""

import re
from typing import NamedTuple

DRIVER_LIBS = ("libcuda.so*", "libnvidia-*", "libnvcuvid.so*")

# For each wheel: its name between `nvidia-` and the CUDA release, and its libraries without `lib`.
_TOOLKIT = {
    "cuda-runtime": "cudart",
    "cublas": "cublas cublasLt nvblas",
    "cuda-cupti": "cupti nvperf_host nvperf_target",
    "cuda-nvrtc": "nvrtc nvrtc.alt nvrtc-builtins nvrtc-builtins.alt",
    "cufft": "cufft cufftw",
    "cufile": "cufile cufile_rdma",
    "curand": "curand",
    "cusolver": "cusolver cusolverMg",
    "cusparse": "cusparse",
    "npp": "nppc nppial nppicc nppidei nppif nppig nppim nppist nppisu nppitc npps",
    "nvfatbin": "nvfatbin",
    "nvjitlink": "nvJitLink",
    "nvjpeg": "nvjpeg",
    "nvtx": "nvToolsExt nvtx3interop",
}
# These are released apart from the toolkit, and keep the CUDA release in their wheels' names.
_SEPARATE = {
    "cudnn": "cudnn cudnn_adv cudnn_cnn cudnn_graph cudnn_heuristic cudnn_ops cudnn_engines_*",
    "nccl": "nccl",
    "nvshmem": "nvshmem_host",
    "cusparselt": "cusparseLt",
}
# Users install these themselves.
_WITHOUT_WHEEL = (
    "cudss cutensor cutensorMg nvcomp nvinfer nvinfer_plugin nvjpeg2k nvshmem nvvm cudnn_*_infer "
    "cudnn_*_train"
)

LIBRARIES = tuple(
    f"lib{stem}.so*"
    for stems in (*_TOOLKIT.values(), *_SEPARATE.values(), _WITHOUT_WHEEL)
    for stem in stems.split()
)


class NvidiaWheel(NamedTuple):
    name: str
    folders: list[str]
    """Where it may put its libraries, under site-packages."""


def wheel_for(library: str, cuda: str) -> NvidiaWheel | None:
    stem, major = library.removeprefix("lib").partition(".so")[0], int(cuda.partition(".")[0])
    for name, stems in {**_TOOLKIT, **_SEPARATE}.items():
        if stem in stems.split():
            own, shared = f"nvidia/{name.replace('-', '_')}/lib", f"nvidia/cu{major}/lib"
            if major < 13:
                return NvidiaWheel(f"nvidia-{name}-cu{major}", [own])
            if name in _SEPARATE:
                return NvidiaWheel(f"nvidia-{name}-cu{major}", [own, shared])
            return NvidiaWheel(f"nvidia-{name}", [shared])
    return None


def requirement(wheel: NvidiaWheel, linked_file: str, cuda: str) -> str:
    """Return a requirement for the linked release or any later one with the same major version.

    `linked_file` is the real name of the builder's library, such as libcublas.so.12.9.1.4.
    """
    # These wheels follow CUDA's version numbers, but their libraries do not.
    follows_cuda = "cupti" in wheel.name or "nvtx" in wheel.name
    found = re.match(r"(\d+)\.(\d+)", cuda if follows_cuda else linked_file.partition(".so.")[2])
    return f"{wheel.name}>={found[1]}.{found[2]},<{int(found[1]) + 1}" if found else wheel.name


def is_nvidia_distribution(name: str) -> bool:
    """Whether a normalised distribution name is one of NVIDIA's."""
    return name.startswith("nvidia-") or name == "cuda-toolkit"
