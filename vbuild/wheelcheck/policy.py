"""The manylinux policies, read from auditwheel's data, and the libraries that stay outside."""

import json
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

# Patterns hold no version, so that a new CUDA major needs no edit.
NVIDIA_LIBS = (
    *("libcuda.so*", "libnvidia-*", "libcudart*", "libcublas*", "libcudnn*", "libcudss*"),
    *("libcufft*", "libcufile*", "libcupti*", "libcurand*", "libcusolver*", "libcusparse*"),
    *("libcutensor*", "libnccl*", "libnpp*", "libnvblas*", "libnvcomp*", "libnvcuvid*"),
    *("libnvfatbin*", "libnvinfer*", "libnvjpeg*", "libnvJitLink*", "libnvperf*", "libnvrtc*"),
    *("libnvshmem*", "libnvToolsExt*", "libnvtx*", "libnvvm*"),
)
TORCH_LIBS = (
    *("libtorch.so*", "libtorch_cpu.so*", "libtorch_cuda*", "libtorch_python.so*"),
    *("libtorch_global_deps.so*", "libtorch_nvshmem.so*", "libc10.so*", "libc10_*"),
    *("libcaffe2_*", "libshm.so*"),
)
# torch brings its own, and two OpenMP runtimes in a process fight over the cores.
WITH_TORCH_LIBS = ("libgomp*",)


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


def external_patterns(more: Iterable[str], *, torch: bool) -> list[str]:
    return [*NVIDIA_LIBS, *TORCH_LIBS, *(WITH_TORCH_LIBS if torch else ()), *more]


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
