"""The report as one HTML page, with no script and nothing to fetch."""

from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import jinja2

from vbuild.commands.report import text
from vbuild.commands.report.figures import Report
from vbuild.common.protocol.events import CallEnded
from vbuild.common.protocol.gpu import GpuArch
from vbuild.common.wheelcheck.fatbin import name_of
from vbuild.core.kernels.listing import by_template, gpus_of
from vbuild.core.kernels.sizes import Copy, WheelSizes, zipped_size
from vbuild.core.report.words import counted, duration, size

_MOST_ROWS, _MOST_TICKS = 15, 10
# A smaller part of the wheel would be under a pixel high, so it is merged with its like.
_LEAST_SHARE = 0.0015
# Times are rounded to milliseconds, so two calls on one slot may seem to overlap.
_ROUNDING = 0.002
_TICKS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 86400)


class Part(NamedTuple):
    """A box in the map of the wheel's size, with the boxes that divide it."""

    name: str
    zipped: float
    parts: Sequence["Part"] = ()
    is_rest: bool = False


def lanes(by_start: Iterable[CallEnded]) -> list[list[CallEnded]]:
    """Put each call on the first slot that is free. A slot has no number of its own."""
    found: list[list[CallEnded]] = []
    for call in by_start:
        free = (own for own in found if own[-1].start + own[-1].seconds <= call.start + _ROUNDING)
        if lane := next(free, None):
            lane.append(call)
        else:
            found.append([call])
    return found


def memory_outline(report: Report) -> str:
    """Return a polygon in a square of side 1000. A figure holds for the time before it."""
    timeline, points = report.build.timeline, []
    left = report.calls[0].start if report.calls else 0
    left = min([left, *(time for time, _ in timeline.memory[:1])])
    last = 0
    for time, used in timeline.memory:
        # After a figure of zero, none comes until a compiler runs again.
        left = left if last else max(left, time - 0.25)
        points += [(left, last), (left, used), (time, used)]
        left, last = time, used
    x, y = 1000 / max(timeline.end, 0.001), 1000 / max(report.peak_memory, 1)
    return " ".join(f"{t * x:.2f},{1000 - used * y:.0f}" for t, used in [*points, (left, 0)])


def ticks(end: float) -> list[int]:
    step = next((step for step in _TICKS if end / step <= _MOST_TICKS), _TICKS[-1])
    return list(range(0, int(0.96 * end) + 1, step))


def size_map(sizes: WheelSizes) -> list[Part]:
    kernels: dict[tuple[str, GpuArch], dict[str, list[Copy]]] = {}
    for name, copies in sizes.kernels.items():
        for copy in copies:
            kernels.setdefault((copy.module, copy.gpu), {}).setdefault(name, []).append(copy)

    def merged(parts: list[Part], noun: str) -> list[Part]:
        large = [part for part in parts if part.zipped >= _LEAST_SHARE * sizes.zipped]
        rest = sum(part.zipped for part in parts[len(large) :])
        name = counted(len(parts) - len(large), f"smaller {noun}")
        return [*large, Part(name, rest, is_rest=True)] if len(parts) > len(large) + 1 else parts

    def of_gpu(module: str, gpu: GpuArch, zipped: int) -> Part:
        own = by_template(kernels.get((module, gpu), {}))
        parts = [Part(name, zipped_size(copies)) for name, copies in own.items()]
        return Part(name_of(gpu), zipped, merged(parts, "kernel"))

    modules = []
    for name, module in sizes.modules.items():
        gpus = [of_gpu(name, gpu, zipped) for gpu, zipped in module.by_gpu.most_common()]
        host = Part("host code", module.zipped - module.by_gpu.total(), is_rest=True)
        modules.append(Part(name, module.zipped, [*gpus, host]))
    rest = sizes.zipped - sum(module.zipped for module in modules)
    return [*merged(modules, "module"), Part("all other files", rest, is_rest=True)]


def kernel_rows(sizes: WheelSizes) -> text.Rows:
    return [
        (size(zipped_size(copies)), " ".join(gpus_of(copies)), name)
        for name, copies in islice(by_template(sizes.kernels).items(), _MOST_ROWS)
    ]


def render(reports: Sequence[Report]) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(duration=duration, size=size)
    return environment.from_string(
        Path(__file__).with_name("page.html.j2").read_text("utf-8")
    ).render(
        reports=reports,
        text=text,
        lanes=lanes,
        memory_outline=memory_outline,
        ticks=ticks,
        size_map=size_map,
        kernel_rows=kernel_rows,
        most_rows=_MOST_ROWS,
    )
