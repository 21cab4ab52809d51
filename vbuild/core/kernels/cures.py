"""Name the changes that would make a wheel smaller, each with its gain."""

from collections import defaultdict
from collections.abc import Iterator

from vbuild.common.protocol.gpu import GpuArch
from vbuild.common.wheelcheck import fatbin
from vbuild.common.wheelcheck.findings import some
from vbuild.core.kernels.listing import short_name
from vbuild.core.kernels.sizes import Copy, WheelSizes
from vbuild.core.report.words import counted, size

# A smaller gain is not worth a line.
_LEAST_SHARE = 0.02
# Under `#if __CUDA_ARCH__`, an older GPU's copy may be only a stub, which is far smaller.
_LEAST_LIKENESS = 0.5
_IN_ONE_FILE = "compile each kernel in one source file only."
_IN_ONE_MODULE = "move shared kernels into one library, unless the modules are alternatives."


def size_cures(sizes: WheelSizes) -> list[str]:
    cures = [*_covered_gpus(sizes), *_duplicates(sizes), *_compression(sizes)]
    return [
        f"Save about {size(gain)} ({gain / sizes.zipped:.0%}): {text}"
        for gain, text in sorted(cures, reverse=True)
        if gain >= _LEAST_SHARE * sizes.zipped
    ]


def _covered_gpus(sizes: WheelSizes) -> Iterator[tuple[float, str]]:
    for gpu in (gpu for gpu in sizes.by_gpu if not (gpu.ptx or gpu.suffix)):
        gain, covering, needed = 0.0, set(), []
        for name, copies in sizes.kernels.items():
            if not (own := [copy for copy in copies if copy.gpu == gpu]):
                continue
            if other := _covering(copies, max(own, key=lambda copy: copy.size)):
                gain += sum(copy.zipped for copy in own)
                covering.add(other)
            else:
                needed.append(name)
        if covering:
            others = " or ".join(map(fatbin.name_of, sorted(covering)))
            text = (
                f"leave {gpu} out of the GPUs. Code for {others} runs there, but without what "
                f"`__CUDA_ARCH__` keeps for {gpu}, so test it on that GPU."
            )
            if needed:
                text += (
                    f" Keep it for {counted(len(needed), 'kernel')} with no such code, such as "
                    f"{short_name(needed[0])}."
                )
            yield gain, text


def _covering(copies: list[Copy], own: Copy) -> GpuArch | None:
    """Return the oldest GPU, so that no cure relies on a GPU that another cure removes."""
    alike = (
        c.gpu for c in copies if c.module == own.module and c.size >= _LEAST_LIKENESS * own.size
    )
    older = (gpu for gpu in alike if gpu[:2] < own.gpu[:2] and fatbin.covers([gpu], own.gpu))
    return min(older, default=None)


def _duplicates(sizes: WheelSizes) -> Iterator[tuple[float, str]]:
    within, across = defaultdict[str, float](float), defaultdict[str, float](float)
    for name, copies in sizes.kernels.items():
        seen: dict[tuple[GpuArch, int], set[str]] = {}
        for copy in (copy for copy in copies if copy.size):
            if modules := seen.setdefault((copy.gpu, copy.checksum), set()):
                (within if copy.module in modules else across)[name] += copy.zipped
            modules.add(copy.module)
    for gains, cure in ((within, _IN_ONE_FILE), (across, _IN_ONE_MODULE)):
        if gains:
            name = max(gains, key=gains.__getitem__)
            where = some(sorted({copy.module for copy in sizes.kernels[name]}), 2)
            yield (
                sum(gains.values()),
                f"{cure} The wheel has more than one copy of {counted(len(gains), 'kernel')}, "
                f"such as {short_name(name)} in {where}.",
            )


def _compression(sizes: WheelSizes) -> Iterator[tuple[float, str]]:
    yield (
        sizes.compressible,
        'have nvcc compress the device code, with "NVCC_APPEND_FLAGS": "--compress-mode=size '
        '-Xfatbin=-compress-all" in "env". That needs nvcc 12.8, and a driver for CUDA 12.4.',
    )
