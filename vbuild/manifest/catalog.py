"""What vbuild knows about CUDA releases, images and tools. The facts are in catalog.json."""

import json
from dataclasses import dataclass
from pathlib import Path

from vbuild.protocol.gpu import GpuArch

_DATA = json.loads(Path(__file__).with_name("catalog.json").read_bytes())

TOOLS: dict[str, str] = _DATA["tools"]
# What the programs in the container import, besides auditwheel.
STEP_LIBRARIES: dict[str, str] = _DATA["step_libraries"]
PYTHONS: list[str] = _DATA["python"]
CCACHE_RELEASES: dict[str, dict[str, str]] = _DATA["ccache"]
RUSTUP: dict[str, str] = _DATA["rustup"]
CPU_RUNTIME_IMAGE: str = _DATA["cpu"]["runtime_image"]
# The last release of each torch series, oldest first, with the CUDA releases it was built for.
TORCH: dict[str, list[str]] = _DATA["torch"]

# The first GPU generation that has each suffix.
_SUFFIX_SINCE = {"a": 9, "f": 10}


@dataclass(frozen=True)
class CudaRelease:
    release: str
    version: str
    ubuntu: str
    gcc: list[int]
    accepts: str
    suffixes: str
    gpu_archs: dict[str, str]

    def builder_image(self, arch: str) -> str | None:
        if arch not in self.gpu_archs:
            return None
        return str(_DATA["cuda_builder_image"][arch]).format(release=self.release)

    def runtime_image(self, version: str) -> str:
        return f"nvidia/cuda:{version}-base-ubuntu{self.ubuntu}"

    def default_gpu_archs(self, arch: str) -> tuple[str, ...]:
        return tuple(self.gpu_archs.get(arch, self.gpu_archs["x86_64"]).split())

    def compiles_for(self, gpu: GpuArch) -> bool:
        if f"{gpu.major}.{gpu.minor}" not in self.accepts.split():
            return False
        return not gpu.suffix or (
            gpu.suffix in self.suffixes and gpu.major >= _SUFFIX_SINCE[gpu.suffix]
        )


CUDA = {release: CudaRelease(release, **row) for release, row in _DATA["cuda"].items()}


def cpu_builder_image(manylinux: str, arch: str) -> str:
    """The newest of pypa's images whose glibc is within the policy, else the oldest."""
    policies = _DATA["cpu"]["builder_policies"]
    within = [name for name in policies if int(name[2:]) <= int(manylinux[2:])] or policies[:1]
    return str(_DATA["cpu"]["builder_image"]).format(manylinux=within[-1], arch=arch)


def torch_cuda_releases(version: str) -> list[str] | None:
    series = version.split(".")[:2]
    return next((cuda for known, cuda in TORCH.items() if known.split(".")[:2] == series), None)
