"""Name the changes that would make a wheel smaller, each with its gain."""

from collections import Counter
from collections.abc import Iterator

from vbuild.common.protocol.gpu import GpuArch
from vbuild.common.wheelcheck import fatbin
from vbuild.core.kernels.listing import short_name
from vbuild.core.kernels.sizes import Copy, WheelSizes
from vbuild.core.report.words import counted, size

# A smaller gain is not worth a line.
_LEAST_SHARE = 0.02
# Under `#if __CUDA_ARCH__`, an older GPU's copy may be only a stub, which is far smaller.
_LEAST_LIKENESS = 0.5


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
            text = f"leave {gpu} out of the GPUs. Code for {others} runs there, if a little slower."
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
    gains: dict[str, float] = {}
    for name, copies in sizes.kernels.items():
        seen: Counter[object] = Counter()
        for copy in (copy for copy in copies if copy.size):
            # PTX numbers its labels within a file, so two copies differ in their text.
            seen[key := (copy.gpu, None if copy.gpu.ptx else copy.checksum)] += 1
            if seen[key] > 1:
                gains[name] = gains.get(name, 0) + copy.zipped
    if gains:
        name = max(gains, key=gains.__getitem__)
        modules = " and ".join(sorted({copy.module for copy in sizes.kernels[name]})[:3])
        yield (
            sum(gains.values()),
            f"compile each kernel in one file only. The wheel has more than one copy of "
            f"{counted(len(gains), 'kernel')}, such as {short_name(name)} in {modules}.",
        )


def _compression(sizes: WheelSizes) -> Iterator[tuple[float, str]]:
    yield (
        sizes.compressible,
        'have nvcc compress the device code, with "NVCC_APPEND_FLAGS": "--compress-mode=size '
        '-Xfatbin=-compress-all" in "env". That needs nvcc 12.8, and a driver for CUDA 12.4.',
    )
