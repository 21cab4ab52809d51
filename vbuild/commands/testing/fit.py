"""Whether a wheel can run on a GPU and its driver."""

import re
from collections.abc import Collection

from vbuild.commands.testing.gpus import Gpu
from vbuild.common.protocol.gpu import GpuArch
from vbuild.common.wheelcheck import fatbin
from vbuild.common.wheelcheck.device_code import names_of
from vbuild.core.errors import EngineError
from vbuild.core.manifest import catalog

Release = tuple[int, int]


def _release(version: str) -> Release:
    major, minor, *_ = map(int, version.split("."))
    return major, minor


_DRIVERS = {_release(version): series for version, series in catalog.DRIVERS.items()}


def _driver_series(needed: Release) -> int:
    return max((series for known, series in _DRIVERS.items() if known <= needed), default=0)


def _driver_for(needed: Release) -> str:
    series = _driver_series(needed)
    return f"driver {series} or newer" if needed in _DRIVERS else f"a driver newer than {series}"


def lacking_driver(gpu: Gpu, needed: Release) -> str | None:
    """Describe the driver that this CUDA release needs, or return None if the GPU's will do."""
    own = gpu.driver.partition(".")[0]
    if gpu.cuda:
        is_old = gpu.cuda < needed
    else:
        is_old = own.isdecimal() and int(own) < _driver_series(needed)
    return _driver_for(needed) if is_old else None


def check_fit(gpu: Gpu, cuda: str, code: Collection[GpuArch]) -> None:
    """Raise if the wheel's device code, `code`, cannot run on this GPU and driver.

    A wheel without device code uses its libraries' kernels, so only the driver is checked.
    """
    release = _release(cuda)
    # Compiled cubins run on any driver that supports the same major CUDA release.
    if needed := lacking_driver(gpu, (release[0], 0)):
        raise EngineError(
            f"the driver is too old: CUDA {release[0]} needs {needed}, and this is {gpu.driver}",
            hint=f"Update to {_driver_for(release)}, which NVIDIA's images for CUDA {cuda} also "
            "accept. Or test a variant for an older CUDA release.",
        )
    if not code or fatbin.covers(code, gpu.arch):
        return
    held = " ".join(names_of(code))
    if not any(one.ptx and _compiles_for(one, gpu.arch) for one in code):
        raise EngineError(
            f"the wheel has no code for this GPU: {gpu.name} is {gpu.arch}, and it holds {held}",
            hint=f'Add "{gpu.arch}" to "gpu_archs" and build again, or test on another GPU.',
        )
    if needed := lacking_driver(gpu, release):
        raise EngineError(
            f"the driver is too old for the wheel's PTX: {gpu.name} is {gpu.arch}, and the wheel "
            f"holds {held}. To compile PTX of CUDA {cuda} takes {needed}, and this is {gpu.driver}",
            hint=f'Update the driver, or add "{gpu.arch}" to "gpu_archs" and build again.',
        )


def explain_refusal(gpu: Gpu, said: str) -> EngineError:
    """Return the error for a container that did not start with the GPU. `said` is Docker's error.

    NVIDIA's images ask for a newer driver than the wheel needs. Their exceptions depend on the
    GPU's brand and the driver's series, so only the Container Toolkit can give the verdict.
    """
    unmet = re.search(r"unsatisfied condition: ([^,\n]+)", said)
    if not unmet:
        cure = "Correct what the NVIDIA Container Toolkit reports above"
        if "nvidia-container-cli:" not in said:
            cure = "Check that the NVIDIA Container Toolkit is installed and set up for Docker"
        return EngineError(
            f"Docker cannot give a container the GPU: {said}",
            hint=f"{cure}, or test without Docker: --host.",
        )
    cuda = re.match(r"cuda *>= *(\d+\.\d+)", unmet[1])
    driver = _driver_for(_release(cuda[1])) if cuda else "a driver that NVIDIA_REQUIRE_CUDA allows"
    return EngineError(
        f"the runtime image does not start on {gpu.name} with driver {gpu.driver}, here or for "
        f"your users: it requires {unmet[1]}\n  Docker says: {said}",
        hint=f'Update to {driver}. To support this driver, set "runtime_image" to a base that '
        "accepts it: see docs/gpu-tests.md. To test only the wheel, use --host.",
    )


def _compiles_for(ptx: GpuArch, gpu: GpuArch) -> bool:
    if ptx.suffix == "a":
        return ptx[:2] == gpu[:2]
    return ptx[:2] <= gpu[:2] and (ptx.suffix != "f" or ptx.major == gpu.major)
