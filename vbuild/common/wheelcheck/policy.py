"""The manylinux policies, read from auditwheel's data, and the libraries that stay outside."""

import json
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from vbuild.common.wheelcheck import nvidia

TORCH_LIBS = tuple(
    f"lib{stem}.so*"
    for stem in (
        *("torch", "torch_cpu", "torch_python", "torch_global_deps", "torch_nvshmem", "shm"),
        *("torch_cuda", "torch_cuda_linalg", "torch_cuda_cpp", "torch_cuda_cu", "torch_hip"),
        *("torch_xpu", "c10", "c10_cuda", "c10_hip", "c10_xpu", "caffe2_nvrtc"),
    )
)
# This is not bundled if torch provides it, because two OpenMP runtimes compete for the cores.
LIBGOMP = "libgomp.so*"
# Every process has the machine's copy of these, and a second one would have state of its own.
RUNTIME_LIBS = (
    *("libc.so.6", "libm.so.6", "libpthread.so.0", "libdl.so.2", "librt.so.1", "ld-linux*"),
    *("libstdc++.so*", "libgcc_s.so*", "libpython3*.so*"),
)
# These load the machine's drivers or plugins, which work only with the machine's own copy.
MACHINE_LIBS = tuple(
    f"lib{stem}.so*"
    for stem in (
        *("ibverbs", "rdmacm", "ibumad", "mlx4", "mlx5", "efa", "gdrapi"),
        *("fabric", "psm2", "cxi", "ucp", "uct", "ucs", "ucm", "ucc"),
        *("mpi", "mpi_*", "mpich", "mpicxx", "mpifort", "open-pal", "open-rte"),
        *("pmix", "pmi", "pmi2", "OpenCL", "vulkan"),
    )
)
# The distributions whose purpose is to provide one of those, together with its plugins.
PROVIDES_MACHINE_LIBS = re.compile(
    r"(lib|py)?(rdma-core|fabric|ucx|mpich|openmpi|impi-rt|opencl|vulkan|gdrcopy)(-cu\d+)?"
)


class Policy(NamedTuple):
    name: str
    libraries: frozenset[str]
    versions: dict[str, list[str]]
    banned_symbols: dict[str, list[str]]

    def provides(self, library: str) -> bool:
        return library in self.libraries or library.startswith(("ld-linux", "ld64.so"))

    def allows(self, version: str) -> bool:
        family, _, number = version.partition("_")
        return family not in self.versions or number in self.versions[family]


@cache
def _policies() -> dict[str, Any]:
    # Importing auditwheel takes far longer than reading its data.
    spec = find_spec("auditwheel")
    assert spec and spec.origin, "auditwheel is installed beside this"
    path = Path(spec.origin).parent / "policy" / "manylinux-policy.json"
    rows = json.loads(path.read_bytes())
    return {row["name"].removeprefix("manylinux_"): row for row in rows if row["name"] != "linux"}


def policy_names() -> list[str]:
    """`2_5`, `2_12` and so on, from the oldest."""
    return sorted(_policies(), key=lambda name: int(name[2:]))


def load_policy(name: str, arch: str) -> Policy | None:
    """The policy for a glibc version: its own, else the newest below it. None if there is none."""
    for known in reversed(policy_names()):
        row = _policies()[known]
        if int(known[2:]) <= int(name[2:]) and arch in row["symbol_versions"]:
            libraries, versions = frozenset(row["lib_whitelist"]), row["symbol_versions"][arch]
            return Policy(f"manylinux_{name}", libraries, versions, row["blacklist"])
    return None


def external_patterns(more: Iterable[str]) -> list[str]:
    """The libraries that are never bundled. No pattern holds a version."""
    return [*nvidia.DRIVER_LIBS, *nvidia.LIBRARIES, *TORCH_LIBS, *more]


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
