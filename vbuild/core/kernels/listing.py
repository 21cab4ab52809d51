"""A wheel's kernels and GPUs as text and as JSON."""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import islice
from typing import Any

from vbuild.common.protocol.gpu import GpuArch
from vbuild.common.wheelcheck.device_code import names_of
from vbuild.common.wheelcheck.fatbin import name_of
from vbuild.core.kernels.sizes import Copy, WheelSizes, zipped_size
from vbuild.core.report.words import printable, size, table

_LONGEST_NAME = 100
_ARGUMENTS = re.compile(r"<|\((?!anonymous namespace)")


def short_name(name: str) -> str:
    """A template's instance can have a name of many kilobytes."""
    return printable(name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}...")


def by_template(kernels: Mapping[str, list[Copy]]) -> dict[str, list[Copy]]:
    """Merge the instances of each template under a short name, largest first.

    A large wheel has thousands of instances of a few templates, and no one instance matters.
    """
    instances: dict[str, list[str]] = {}
    for name in sorted(kernels, key=lambda name: -zipped_size(kernels[name])):
        instances.setdefault(_ARGUMENTS.split(name, 1)[0], []).append(name)
    merged = [
        (
            short_name(first) + (f", and {len(more):,} more of that name" if more else ""),
            [copy for name in (first, *more) for copy in kernels[name]],
        )
        for first, *more in instances.values()
    ]
    return dict(sorted(merged, key=lambda own: -zipped_size(own[1])))


def gpus_of(copies: list[Copy]) -> list[str]:
    return names_of({copy.gpu for copy in copies})


def kernel_table(sizes: WheelSizes) -> list[str]:
    rows = [
        (size(zipped_size(own)), size(sum(copy.size for copy in own)), " ".join(gpus_of(own)), "|")
        for own in sizes.kernels.values()
    ]
    # The names stay out of the table, which would pad each to the longest.
    starts = table(("in the wheel", "code", "GPUs", "|"), *rows).split("\n")
    names = ["kernel", *map(printable, sizes.kernels)]
    return [start[:-1] + name for start, name in zip(starts, names, strict=True)]


def largest_parts(sizes: WheelSizes) -> list[str]:
    """Return the lines that the size check adds for a wheel with device code."""
    gpus = ", ".join(f"{name_of(gpu)} ({size(own)})" for gpu, own in sizes.by_gpu.most_common())
    kernels = [
        f"  {size(zipped_size(copies))}: {name}"
        for name, copies in islice(by_template(sizes.kernels).items(), 5)
    ]
    return [f"By GPU: {gpus}", "The largest kernels:", *kernels] if kernels else []


def kernels_as_json(sizes: WheelSizes) -> list[dict[str, Any]]:
    return [_kernel_as_json(name, copies) for name, copies in sizes.kernels.items()]


def _kernel_as_json(name: str, copies: list[Copy]) -> dict[str, Any]:
    by_gpu: Counter[GpuArch] = Counter()
    for copy in copies:
        by_gpu[copy.gpu] += copy.size
    return {
        "name": name,
        "modules": sorted({copy.module for copy in copies}),
        "device_code": gpus_of(copies),
        "bytes": by_gpu.total(),
        "bytes_by_gpu": {name_of(gpu): by_gpu[gpu] for gpu in sorted(by_gpu)},
        "zipped_bytes": round(zipped_size(copies)),
    }
