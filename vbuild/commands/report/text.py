"""The report for a terminal. The page shows the same sentences."""

import textwrap
import time
from collections.abc import Iterator, Sequence
from itertools import islice

from vbuild.commands.report.figures import Report
from vbuild.common.protocol.events import CallEnded
from vbuild.common.wheelcheck.fatbin import name_of
from vbuild.core.kernels.sizes import WheelSizes
from vbuild.core.report.words import counted, duration, printable, size, table

_MOST_ROWS = 5
# Shorter phases are shown as one.
_LEAST_SHARE = 0.01
OUTCOMES = {"failed": "failed", "killed": "killed for memory", "stopped": "stopped to make room"}
Rows = list[tuple[str, ...]]


def heading(report: Report) -> str:
    build = report.build
    began = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(build.run_began))
    commit, dash, dirty = build.commit.partition("-")
    of_commit = f", of commit {commit[:9]}{dash}{dirty}" if commit else ""
    status = "not finished" if build.status == "skipped" else build.status
    return f"{status} after {duration(build.timeline.end)}, begun at {began}{of_commit}"


def sentences(report: Report) -> Iterator[str]:
    build, timeline = report.build, report.build.timeline
    compiles, links = (len(report.finished(links=links)) for links in (False, True))
    yield (
        f"It ran {counted(compiles, 'compile')} and {counted(links, 'link')}, replayed "
        f"{counted(timeline.commands_replayed, 'command')}, and took "
        f"{counted(build.cache_hits or 0, 'object')} from ccache."
    )
    if report.calls:
        cpu = duration(sum(call.cpu_seconds for call in report.calls))
        yield (
            f"The compilers used {cpu} of CPU time on {counted(timeline.slots, 'slot')}, and at "
            f"most {size(report.peak_memory)} of the builder's {size(timeline.memory_bytes)}."
        )
    if lacked := [call for call in report.calls if call.outcome in ("killed", "stopped")]:
        attempts, lost = counted(len(lacked), "attempt"), duration(sum(c.seconds for c in lacked))
        yield f"Memory was short: {attempts} ended early, which cost {lost}."
    if build.wheel and not report.sizes:
        yield f"Its wheel, {build.wheel}, has been removed or replaced since."


def phase_rows(report: Report) -> Rows:
    whole = max(report.build.timeline.end, 0.001)
    rows = {name: own for name, own in report.phases.items() if own >= _LEAST_SHARE * whole}
    if shorter := [own for name, own in report.phases.items() if name not in rows]:
        rows[counted(len(shorter), "shorter phase")] = sum(shorter)
    waits = sorted(report.waits.items(), key=lambda wait: -wait[1])
    rows |= {f"wait for {what}": seconds for what, seconds in waits[:_MOST_ROWS]}
    if others := waits[_MOST_ROWS:]:
        rows[counted(len(others), "shorter wait")] = sum(seconds for _, seconds in others)
    return [(duration(own), f"{own / whole:.0%}", name) for name, own in rows.items()]


def call_rows(calls: Sequence[CallEnded]) -> Rows:
    return [(duration(call.seconds), size(call.peak_bytes), call_name(call)) for call in calls]


def call_name(call: CallEnded) -> str:
    outcome = f" ({OUTCOMES[call.outcome]})" if call.outcome in OUTCOMES else ""
    return f"{'link ' if call.is_link else ''}{call.name}{outcome}"


def _size_tables(sizes: WheelSizes) -> Iterator[tuple[str, Rows]]:
    def row(zipped: int, name: str) -> tuple[str, ...]:
        return size(zipped), f"{zipped / sizes.zipped:.0%}", name

    largest = {name: own.zipped for name, own in islice(sizes.modules.items(), _MOST_ROWS)}
    rows = [row(zipped, name) for name, zipped in largest.items()]
    rows.append(row(sizes.zipped - sum(largest.values()), "all other files"))
    yield f"The wheel's {size(sizes.zipped)}, by module", rows
    yield "Its device code, by GPU", [row(n, name_of(gpu)) for gpu, n in sizes.by_gpu.most_common()]


def render(report: Report) -> str:
    build = report.build
    tables = [
        ("Phases", phase_rows(report)),
        ("The slowest", call_rows(report.slowest(_MOST_ROWS))),
        ("The hungriest", call_rows(report.hungriest(_MOST_ROWS))),
        *(_size_tables(report.sizes) if report.sizes else ()),
        ("What would help", [(cure,) for cure in report.cures]),
    ]
    error = [f"error: {build.error}"] if build.error else []
    first = "\n".join([*error, *sentences(report), *([f"Log: {build.log}"] if build.log else [])])
    parts = [f"{build.target}: {heading(report)}\n{_indented(first)}"]
    parts += [f"{title}\n{_indented(table(*rows))}" for title, rows in tables if rows]
    return "\n".join(map(printable, "\n\n".join(parts).split("\n")))


def _indented(text: str) -> str:
    return textwrap.indent(text, "  ")
