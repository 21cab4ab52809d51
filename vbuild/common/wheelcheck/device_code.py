"""Whether a wheel, and each of its modules, has code for the GPUs that it should."""

from collections.abc import Collection, Iterator, Sequence

from vbuild.common.protocol.gpu import GpuArch
from vbuild.common.wheelcheck import fatbin
from vbuild.common.wheelcheck.contents import Contents
from vbuild.common.wheelcheck.findings import PASS_GPUS, Finding

_ONLY_SPECIFIC = 'Its kernels are written for those GPUs alone, so name only those in "gpu_archs".'


def names_of(code: Collection[GpuArch]) -> list[str]:
    return [fatbin.name_of(one) for one in sorted(code)]


def _through_ptx(code: Collection[GpuArch], missing: Sequence[GpuArch]) -> str:
    """Return a remark on the GPUs that have no cubin but can run the PTX, or ""."""
    ptx = [one for one in code if one.ptx and not one.suffix]
    plain = (gpu._replace(ptx=False) for gpu in missing)
    runs = [g for g in plain if not fatbin.covers(code, g) and any(p[:2] <= g[:2] for p in ptx)]
    if not runs:
        return ""
    return (
        f". Its PTX does run on {', '.join(map(str, runs))}, as PTX runs on any newer GPU, "
        "but the driver must first compile it, which is slow"
    )


def check_requested(
    contents: Contents, cuda: str, gpus: Sequence[GpuArch], rule: str
) -> Iterator[Finding]:
    """Check the device code against the requested GPUs. `rule` is "wheel.device_code"."""
    major, found = cuda.split(".")[0], contents.all_device_code
    for name, binary in contents.binaries.items():
        for library in binary.needed:
            if library.startswith("libcudart.so.") and library.split(".")[2] != major:
                message = f"{name} needs {library}, but the variant is CUDA {cuda}"
                yield Finding("device-code", message, "Take every CUDA package from one release.")
    if rule == "optional" and not found:
        return
    if not found:
        kind = "CPU-only" if contents.binaries else "pure Python"
        yield Finding(
            "device-code",
            f"the wheel came out {kind}, with no device code",
            'If the build asks torch or nvidia-smi for a GPU, set "assume_gpu". It may also need a '
            'switch in "env". If it only links to CUDA, set "wheel": {"device_code": "optional"}.',
            audit_hint="Its label names a CUDA release. Build it again, with CUDA switched on.",
        )
    elif missing := [gpu for gpu in gpus if not fatbin.covers(found, gpu)]:
        yield Finding(
            "device-code",
            f"the wheel has no device code for {', '.join(map(str, missing))}: it holds "
            f"{' '.join(names_of(found))}{_through_ptx(found, missing)}",
            _ONLY_SPECIFIC
            if all(one.suffix for one in found)
            else f"The project ignores CUDAARCHS and TORCH_CUDA_ARCH_LIST. {PASS_GPUS}",
            is_risk=rule == "any",
        )


def check_siblings(contents: Contents, requested: Sequence[GpuArch]) -> Iterator[Finding]:
    """Find a module that lacks code for a GPU which other modules support.

    That is a defect if the module cannot run on a `requested` GPU at all, unless all of its code
    is for specific GPUs, such as sm_90a.

    Standalone cubin and PTX files are skipped, because each is for one GPU by nature. So are the
    libraries that auditwheel bundled, which come from other projects.
    """
    modules = {
        name: code
        for name, code in contents.device_code.items()
        if name in contents.binaries and not name.partition("/")[0].endswith(".libs")
    }
    gpus = sorted({GpuArch(*one[:2]) for code in modules.values() for one in code if not one.ptx})
    for name, code in modules.items():
        if missing := [gpu for gpu in gpus if not fatbin.covers(code, gpu)]:
            cannot_run = [gpu for gpu in missing if not _through_ptx(code, [gpu])]
            is_requested = any(gpu[:2] == one[:2] for gpu in requested for one in cannot_run)
            is_risk = not is_requested or all(one.suffix for one in code)
            cure = "Compile each module for the same GPUs, unless it is meant for some of them."
            yield Finding(
                "gpu-coverage",
                f"{name} has no code for {', '.join(map(str, missing))}, which other modules "
                f"have{_through_ptx(code, missing)}",
                f'{cure} Then add "gpu-coverage" to "wheel.allow".' if is_risk else cure,
                is_risk,
                audit_hint=cure,
            )
