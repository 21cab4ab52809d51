"""Whether a wheel can run on a GPU and its driver."""

from collections.abc import Collection

from vbuild.errors import EngineError
from vbuild.manifest import catalog
from vbuild.protocol.gpu import GpuArch
from vbuild.testing.gpus import Gpu
from vbuild.wheelcheck import fatbin
from vbuild.wheelcheck.device_code import names_of

Release = tuple[int, int]


def _release(version: str) -> Release:
    major, minor, *_ = map(int, version.split("."))
    return major, minor


_DRIVERS = {_release(version): series for version, series in catalog.DRIVERS.items()}


def _lacking_driver(gpu: Gpu, needed: Release) -> str | None:
    """Describe the driver that this CUDA release needs, or return None if the GPU's will do."""
    series = max((series for known, series in _DRIVERS.items() if known <= needed), default=0)
    own = gpu.driver.partition(".")[0]
    is_old = gpu.cuda < needed if gpu.cuda else own.isdecimal() and int(own) < series
    if not is_old:
        return None
    return f"driver {series} or newer" if needed in _DRIVERS else f"a driver newer than {series}"


def check_fit(gpu: Gpu, cuda: str, code: Collection[GpuArch]) -> None:
    """Raise if the wheel's device code, `code`, cannot run on this GPU and driver.

    A wheel without device code uses its libraries' kernels, so only the driver is checked.
    """
    release = _release(cuda)
    # Compiled cubins run on any driver that supports the same major CUDA release.
    if needed := _lacking_driver(gpu, (release[0], 0)):
        raise EngineError(
            f"the driver is too old: CUDA {release[0]} needs {needed}, and this is {gpu.driver}",
            hint="Update the driver, or test a variant for an older CUDA release.",
        )
    if not code or fatbin.covers(code, gpu.arch):
        return
    held = " ".join(names_of(code))
    if not any(one.ptx and _compiles_for(one, gpu.arch) for one in code):
        raise EngineError(
            f"the wheel has no code for this GPU: {gpu.name} is {gpu.arch}, and it holds {held}",
            hint=f'Add "{gpu.arch}" to "gpu_archs" and build again, or test on another GPU.',
        )
    if needed := _lacking_driver(gpu, release):
        raise EngineError(
            f"the driver is too old for the wheel's PTX: {gpu.name} is {gpu.arch}, and the wheel "
            f"holds {held}. To compile PTX of CUDA {cuda} takes {needed}, and this is {gpu.driver}",
            hint=f'Update the driver, or add "{gpu.arch}" to "gpu_archs" and build again.',
        )


def _compiles_for(ptx: GpuArch, gpu: GpuArch) -> bool:
    if ptx.suffix == "a":
        return ptx[:2] == gpu[:2]
    return ptx[:2] <= gpu[:2] and (ptx.suffix != "f" or ptx.major == gpu.major)
