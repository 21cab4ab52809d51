"""This machine's GPU and its driver."""

import csv
import ctypes
import os
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from vbuild.common.protocol.gpu import GpuArch
from vbuild.core.errors import EngineError

_QUERY = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
_VISIBLE = "CUDA_VISIBLE_DEVICES"
# Numbers of CUdevice_attribute.
_MAJOR, _MINOR = 75, 76


@dataclass(frozen=True)
class Gpu:
    name: str
    arch: GpuArch
    driver: str
    cuda: tuple[int, int] | None = None
    """The newest CUDA release that the driver's library supports, if that could be asked."""


def find_gpu() -> Gpu:
    """Return the GPU that a program would get as its first device."""
    hint = "Run it on a machine with an NVIDIA GPU and its driver. `nvidia-smi` must list it."
    if os.environ.get(_VISIBLE, "0").strip() in ("", "-1", "NoDevFiles"):
        raise EngineError(f"there is no GPU to test on: {_VISIBLE} hides them all", hint=hint)
    listed, why = _listed()
    # Prefer libcuda: it honours CUDA_VISIBLE_DEVICES, and may be a newer one from NVIDIA's
    # cuda-compat package.
    if gpu := _from_library(listed[0].driver if listed else _kernel_driver()):
        return gpu
    if not listed:
        raise EngineError(f"there is no GPU to test on: {why}", hint=hint)
    first = os.environ.get(_VISIBLE, "0").partition(",")[0].strip()
    return listed[int(first) if first.isdecimal() and int(first) < len(listed) else 0]


def all_gpus() -> tuple[list[Gpu], str]:
    """Return this machine's GPUs, hidden ones too, or else why there are none."""
    listed, why = _listed()
    first = _from_library(listed[0].driver if listed else _kernel_driver())
    if not listed:
        return [*filter(None, [first])], why
    return [replace(gpu, cuda=first.cuda if first else None) for gpu in listed], ""


def _listed() -> tuple[list[Gpu], str]:
    """What nvidia-smi lists, or why it lists nothing."""
    try:
        done = subprocess.run(_QUERY, capture_output=True, text=True, errors="replace", timeout=120)
    except FileNotFoundError:
        return [], "nvidia-smi is not installed"
    except (OSError, subprocess.TimeoutExpired) as error:
        return [], f"nvidia-smi does not run: {error}"
    with suppress(ValueError):
        rows = csv.reader(done.stdout.strip().splitlines(), skipinitialspace=True)
        gpus = [Gpu(name, GpuArch.parse(arch), driver) for name, driver, arch in rows]
        if gpus and not done.returncode:
            return gpus, ""
    said = (done.stdout + done.stderr).strip().partition("\n")[0]
    return [], f"nvidia-smi says: {said}" if said else "nvidia-smi lists none"


def _kernel_driver() -> str:
    with suppress(OSError):
        if found := re.search(r" (\d+\.[\d.]+) ", Path("/proc/driver/nvidia/version").read_text()):
            return found[1]
    return "unknown"


def _from_library(driver: str) -> Gpu | None:
    """Ask libcuda for the first GPU, or return None if that fails.

    Each call returns 0 for success. The toolkit's stub library fails at the first call.
    """
    device, version, major, minor = (ctypes.c_int() for _ in range(4))
    name, at = ctypes.create_string_buffer(256), ctypes.byref
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
        if (
            cuda.cuInit(0)
            or cuda.cuDriverGetVersion(at(version))
            or cuda.cuDeviceGet(at(device), 0)
            or cuda.cuDeviceGetName(name, len(name), device)
            or cuda.cuDeviceGetAttribute(at(major), _MAJOR, device)
            or cuda.cuDeviceGetAttribute(at(minor), _MINOR, device)
        ):
            return None
    except (OSError, AttributeError):
        return None
    release = version.value // 1000, version.value % 1000 // 10
    return Gpu(
        name.value.decode(errors="replace"), GpuArch(major.value, minor.value), driver, release
    )
