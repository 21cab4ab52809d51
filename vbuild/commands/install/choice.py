"""Choose the CUDA release and the GPUs to build for, from the environment and this machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from vbuild.commands.init.torch import DEFAULT_CUDA
from vbuild.commands.install.environment import Environment, Torch
from vbuild.commands.testing.fit import lacking_driver
from vbuild.commands.testing.gpus import Gpu, all_gpus
from vbuild.common.protocol.gpu import GpuArch
from vbuild.common.wheelcheck.fatbin import covers
from vbuild.core.errors import InputError
from vbuild.core.manifest import catalog
from vbuild.core.manifest.values import release_of
from vbuild.core.plan import Target

_NAME_GPUS = 'Name them, as in --gpu-archs 8.9 or --gpu-archs "8.0 9.0".'


@dataclass(frozen=True)
class Needs:
    """What a project's files show."""

    has_cuda: bool
    on_torch: bool
    uses_cmake: bool
    cuda: str | None = None
    """The release that it would choose itself."""


@dataclass(frozen=True)
class Choice:
    cuda: str | None
    gpu_archs: Sequence[str] = ()


@dataclass(frozen=True)
class Chooser:
    """The other fields are the flags."""

    env: Environment
    cuda: str | None = None
    cpu: bool = False
    gpu_archs: Sequence[str] = ()
    builder_image: str | None = None

    @cached_property
    def _machine(self) -> tuple[list[Gpu], str]:
        return all_gpus()

    @property
    def gpus(self) -> list[Gpu]:
        return self._machine[0]

    def describe_gpus(self) -> str:
        names = dict.fromkeys(f"{gpu.name} ({gpu.arch})" for gpu in self.gpus)
        if not names:
            return f"none: {self._machine[1]}"
        return f"{', '.join(names)}, driver {self.gpus[0].driver}"

    def fits(self, target: Target) -> bool:
        """Whether a manifest's own target serves this environment, leaving its Python aside."""
        env, variant = self.env, target.variant
        if target.arch != env.arch or not env.has_policy(target.settings.manylinux):
            return False
        if self.builder_image or (self.cuda and release_of(self.cuda) != variant.release):
            return False
        if variant.torch and env.torch:
            version = env.torch.version.partition("+")[0]
            is_same = variant.torch in (version, release_of(version))
            if not is_same or variant.release != env.torch.cuda:
                return False
        if self.gpu_archs:
            return {*self.gpu_archs} == {*target.gpu_archs}
        if not variant.release or self.cpu:
            return not variant.release
        code = [GpuArch.parse(name)._replace(ptx=False) for name in target.gpu_archs]
        return self._driver_runs(variant.release) and all(covers(code, g.arch) for g in self.gpus)

    def choose(self, needs: Needs) -> Choice:
        torch = self.env.torch if needs.on_torch else None
        has_cuda = needs.has_cuda and not (torch and not torch.cuda)
        # CMake's find_package(Torch) asks for a toolkit, if that torch has CUDA.
        needs_toolkit = has_cuda or (torch and torch.cuda and needs.uses_cmake)
        if self.cpu or not (self.cuda or (self.gpu_archs and needs.has_cuda) or needs_toolkit):
            return Choice(None)
        archs = list(self.gpu_archs or map(str, sorted({gpu.arch for gpu in self.gpus})))
        if needs.has_cuda and not archs:
            message = f"it has CUDA sources, and there is no GPU to ask: {self._machine[1]}"
            raise InputError(message, hint=f"{_NAME_GPUS} Or build without CUDA: --cpu.")
        cuda = self._cuda_of(torch) if torch else self.cuda or self._cuda_for(archs, needs.cuda)
        self._check(cuda, archs)
        return Choice(cuda, archs)

    def _cuda_of(self, torch: Torch) -> str:
        cuda = self.cuda or torch.cuda
        if not (cuda and torch.cuda) or cuda.partition(".")[0] != torch.cuda.partition(".")[0]:
            raise InputError(
                f"the environment's torch ({torch.describe()}) cannot load code "
                + (f"of CUDA {cuda}" if cuda else "for a GPU"),
                hint="Install the torch for that CUDA first, or leave out --cuda and --gpu-archs.",
            )
        return cuda

    def _cuda_for(self, archs: Sequence[str], projects_own: str | None) -> str:
        """Prefer the release of the environment's torch, whose NVIDIA libraries are there."""
        usable = [
            name
            for name, release in catalog.CUDA.items()
            if release.builder_image(self.env.arch) and self._driver_runs(name)
            if all(release.compiles_for(GpuArch.parse(arch)) for arch in archs)
        ]
        if not usable:
            raise InputError(
                f"no known builder has a CUDA for {' '.join(archs)} that this driver runs",
                hint="Update the driver. Or choose with --cuda, --gpu-archs and --builder-image.",
            )
        # A release that is newer than the driver runs only in part.
        whole = [name for name in usable if self._driver_runs(name, whole=True)] or usable[:1]
        of_torch = [name for name in usable if self.env.torch and name == self.env.torch.cuda]
        aim = float(projects_own or DEFAULT_CUDA)
        nearest: str = min(of_torch or whole, key=lambda name: abs(float(name) - aim))
        return nearest

    def _driver_runs(self, cuda: str, *, whole: bool = False) -> bool:
        major, minor = map(int, release_of(cuda).split("."))
        return not any(lacking_driver(gpu, (major, minor if whole else 0)) for gpu in self.gpus)

    def _check(self, cuda: str, archs: Sequence[str]) -> None:
        known = catalog.CUDA.get(release_of(cuda))
        if not (self.builder_image or (known and known.builder_image(self.env.arch))):
            raise InputError(
                f"no builder image is known for CUDA {cuda} on {self.env.arch}",
                hint=f"Name one with --builder-image, or choose a near release with --cuda. There "
                f"is: {catalog.with_builders()}.",
            )
        for arch in archs:
            if known and not known.compiles_for(GpuArch.parse(arch)):
                raise InputError(
                    f"CUDA {cuda} cannot compile for {arch}",
                    hint=f"Use another CUDA, and a torch for it. Or give --gpu-archs from: "
                    f"{known.accepts}. With +PTX, the code runs on newer GPUs too.",
                )
        if not (self.cuda or self.gpu_archs or self._driver_runs(cuda)):
            raise InputError(
                f"the driver, {self.gpus[0].driver}, is too old for CUDA {cuda}, which torch has",
                hint="Update the driver, or install a torch for an older CUDA.",
            )
