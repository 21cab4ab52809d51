"""How a wheel's kernels differ from an older wheel's. A kernel may move between modules."""

from typing import NamedTuple

from vbuild.common.protocol.gpu import GpuArch
from vbuild.common.wheelcheck import fatbin
from vbuild.core.kernels.sizes import Copy, WheelSizes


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
        have = {copy.gpu for copy in after}
        if gpus := [gpu for gpu in sorted({c.gpu for c in before}) if not _serves(have, gpu)]:
            lost[name] = gpus
        if _size(after) > _size(before):
            sizes[name] = _size(before), _size(after)
    return KernelChanges(
        removed=[name for name in old.kernels if name not in new.kernels],
        added=[name for name in new.kernels if name not in old.kernels],
        lost_gpus=lost,
        grown=dict(sorted(sizes.items(), key=lambda own: own[1][0] - own[1][1])),
    )


def _size(copies: list[Copy]) -> int:
    return sum(copy.size for copy in copies)


def _serves(have: set[GpuArch], old: GpuArch) -> bool:
    """Whether the code that is there now runs on the GPU that `old` was for."""
    if old.ptx:
        return old in have or any(one.ptx and not one.suffix and one[:2] <= old[:2] for one in have)
    # A family's code may take the place of one GPU's, but plain code lacks the same features.
    suffixes = ("a", "f") if old.suffix else ("",)
    return any(fatbin.covers(have, old._replace(suffix=suffix)) for suffix in suffixes)
