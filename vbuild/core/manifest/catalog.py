"""What vbuild knows about CUDA releases, images and tools. The facts are in catalog.json."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from vbuild.common.protocol.gpu import GpuArch

_DATA = json.loads(Path(__file__).with_name("catalog.json").read_bytes())

# These defaults never change, so that old manifests keep their meaning. `init` writes newer ones.
TOOLS: dict[str, str] = _DATA["tools"]
TOOLS_FOR_NEW_MANIFESTS: dict[str, str] = {**TOOLS, **_DATA["tools_for_new_manifests"]}
# What the programs in the container import, besides auditwheel.
STEP_LIBRARIES: dict[str, str] = _DATA["step_libraries"]
PYTHONS: list[str] = _DATA["python"]
CCACHE_RELEASES: dict[str, dict[str, str]] = _DATA["ccache"]
RUSTUP: dict[str, str] = _DATA["rustup"]
# Each action's commit, followed by the release that it belongs to.
GITHUB_ACTIONS: dict[str, str] = _DATA["github_actions"]
# For each CUDA release, the first series of NVIDIA's driver that supports all of it.
DRIVERS: dict[str, int] = _DATA["drivers"]
CPU_RUNTIME_IMAGE: str = _DATA["cpu"]["runtime_image"]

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
    has_builder: bool = True
    """False if no builder image is known, so that a manifest must name one."""

    def builder_image(self, arch: str) -> str | None:
        if not self.has_builder or arch not in self.gpu_archs:
            return None
        return str(_DATA["cuda_builder_image"][arch]).format(release=self.release)

    def full_version(self, version: str) -> str:
        """Complete `12.9` to the catalog's `12.9.1`. A full version stays as it is."""
        return self.version if version == self.release else version

    def runtime_image(self, version: str) -> str:
        return f"nvidia/cuda:{self.full_version(version)}-base-ubuntu{self.ubuntu}"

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
    """Return pypa's newest image whose glibc is within the policy, or else the oldest."""
    policies = _DATA["cpu"]["builder_policies"]
    within = [name for name in policies if int(name[2:]) <= int(manylinux[2:])] or policies[:1]
    return str(_DATA["cpu"]["builder_image"]).format(manylinux=within[-1], arch=arch)


@dataclass(frozen=True)
class TorchRelease:
    version: str
    cuda: str
    gcc: str
    """The oldest GCC that compiles this release's headers."""
    python: str
    aarch64: dict[str, str] = field(default_factory=dict)
    """Overrides for `cuda` or `python`, where aarch64 differs from x86_64."""

    def cuda_releases(self, arch: str) -> list[str]:
        return (self.aarch64 if arch == "aarch64" else {}).get("cuda", self.cuda).split()

    def pythons(self, arch: str) -> list[str]:
        return (self.aarch64 if arch == "aarch64" else {}).get("python", self.python).split()


# The last release of each torch series, oldest first.
TORCH = {version: TorchRelease(version, **row) for version, row in _DATA["torch"].items()}
# The headers of later releases refuse anything before C++20.
TORCH_FOR_OLD_CPP = "<2.14"


def _series(version: str) -> list[int]:
    return [int(number) for number in version.split(".")[:2]]


def torch_release(version: str) -> TorchRelease | None:
    """The catalog's release of the same series."""
    return next((row for row in TORCH.values() if _series(row.version) == _series(version)), None)


def gcc_for_torch(version: str) -> str | None:
    """Return the oldest GCC for a torch version, from the catalog's same or last older series."""
    older = [row for row in TORCH.values() if _series(row.version) <= _series(version)]
    return older[-1].gcc if older else None


def with_builders() -> str:
    """List the CUDA releases that have a published builder image, for a message."""
    return ", ".join(name for name, release in CUDA.items() if release.has_builder)


def torch_index(toolchain: str) -> str:
    """PyTorch's own index for a toolchain such as `cu129` or `cpu`."""
    return f"https://download.pytorch.org/whl/{toolchain}"
