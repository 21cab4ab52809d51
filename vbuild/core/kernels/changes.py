"""How a wheel's kernels differ from an older wheel's. A kernel may move between modules."""

from collections import Counter
from functools import cache
from typing import NamedTuple

from vbuild.common.protocol.gpu import GpuArch
from vbuild.common.wheelcheck import fatbin
from vbuild.common.wheelcheck.compare import lasting_name
from vbuild.core.kernels.sizes import Copy, WheelSizes

_lasting_name = cache(lasting_name)


class KernelChanges(NamedTuple):
    removed: list[str]
    added: list[str]
    lost_gpus: dict[str, list[GpuArch]]
    grown: dict[str, tuple[int, int]]
    """The old and the new bytes of code for all GPUs together, by falling growth."""


def compare_kernels(old: WheelSizes, new: WheelSizes) -> KernelChanges:
    lost, sizes = {}, {}
    for name in filter(old.kernels.__contains__, new.kernels):
        before, after = old.kernels[name], new.kernels[name]
        if gpus := _lost_gpus(before, after):
            lost[name] = gpus
        if _size(after) > _size(before):
            sizes[name] = _size(before), _size(after)
    return KernelChanges(
        removed=[name for name in old.kernels if name not in new.kernels],
        added=[name for name in new.kernels if name not in old.kernels],
        lost_gpus=lost,
        grown=dict(sorted(sizes.items(), key=lambda own: own[1][0] - own[1][1])),
    )


def _lost_gpus(before: list[Copy], after: list[Copy]) -> list[GpuArch]:
    """Several files may have a kernel of one name, so count the copies within each module."""
    lost, now = set(), _by_module(after)
    for module, old in _by_module(before).items():
        new = now.get(module) or sum(now.values(), Counter())
        for gpu, count in old.items():
            serving = sum(copies for one, copies in new.items() if _serves(one, gpu))
            if new and serving < min(count, max(new.values())):
                lost.add(gpu)
    return sorted(lost)


def _by_module(copies: list[Copy]) -> dict[str, Counter[GpuArch]]:
    counts: dict[str, Counter[GpuArch]] = {}
    for copy in (copy for copy in copies if copy.size):
        counts.setdefault(_lasting_name(copy.module), Counter())[copy.gpu] += 1
    return counts


def _size(copies: list[Copy]) -> int:
    return sum(copy.size for copy in copies)


def _serves(new: GpuArch, old: GpuArch) -> bool:
    """Whether the new code runs on the GPU that the old code was for."""
    if old.ptx:
        return new == old or (new.ptx and not new.suffix and new[:2] <= old[:2])
    # A family's code may take the place of one GPU's, but plain code lacks the same features.
    suffixes = ("a", "f") if old.suffix else ("",)
    return any(fatbin.covers([new], old._replace(suffix=suffix)) for suffix in suffixes)
