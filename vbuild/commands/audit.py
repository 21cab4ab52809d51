"""`vbuild audit`: run the wheel checks on a wheel that has no manifest."""

import re
import tempfile
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from vbuild.common.wheelcheck import WheelError, checks
from vbuild.common.wheelcheck.compare import Change, Comparison, compare
from vbuild.common.wheelcheck.contents import Contents, unpack
from vbuild.common.wheelcheck.device_code import names_of
from vbuild.common.wheelcheck.findings import Finding, Findings, Mode, explain, some
from vbuild.common.wheelcheck.policy import policy_names
from vbuild.core.errors import InputError
from vbuild.core.kernels.changes import KernelChanges, compare_kernels
from vbuild.core.kernels.cures import size_cures
from vbuild.core.kernels.listing import kernel_table, kernels_as_json, short_name
from vbuild.core.kernels.sizes import WheelSizes, measure_wheel
from vbuild.core.report.words import size, table

_NO_WHEEL = "file"
_MOST_CHANGES_SHOWN = 12


@dataclass(frozen=True)
class Verdict:
    wheel: Path
    findings: Findings
    contents: Contents | None = None
    comparison: Comparison | None = None
    kernel_changes: KernelChanges | None = None
    kernels: WheelSizes | None = None
    """Set for --kernels."""

    @property
    def exit_code(self) -> int:
        return max((2 if p.check == _NO_WHEEL else 1 for p in self.findings.problems), default=0)

    @property
    def device_code(self) -> list[str]:
        return names_of(self.contents.all_device_code) if self.contents else []

    @property
    def modules(self) -> list[dict[str, Any]]:
        if not (contents := self.contents):
            return []
        return [
            {"path": name, "bytes": contents.sizes[name], "device_code": names_of(code)}
            for name in sorted({*contents.binaries, *contents.device_code})
            for code in [contents.device_code.get(name, ())]
        ]

    def __str__(self) -> str:
        code = f" ({' '.join(self.device_code)})" if self.device_code else ""
        details = [explain(self.findings.problems, has_manifest=False)]
        details += [
            f"warning: {text}".replace("\n", "\n  ") for text in self.findings.warning_texts()
        ]
        # Modules with device code make up most of a wheel's size, so list the size of each.
        if rows := [m for m in self.modules if m["device_code"]]:
            details.append(
                table(*((m["path"], size(m["bytes"]), " ".join(m["device_code"])) for m in rows))
            )
        details += self._changes()
        if sizes := self.kernels:
            details += kernel_table(sizes) if sizes.kernels else ["it has no kernels"]
            details += size_cures(sizes)
        status = "failed" if self.findings.problems else f"ok{code}"
        return "\n".join(
            [f"{self.wheel}: {status}", *(textwrap.indent(t, "  ") for t in details if t)]
        )

    def _changes(self) -> Iterator[str]:
        if not (comparison := self.comparison):
            return
        for verb, changes in (("lost", comparison.lost), ("gained", comparison.gained)):
            for kind in dict.fromkeys(change.kind for change in changes):
                names = [change.what for change in changes if change.kind == kind]
                yield f"{verb} [{kind}] {some(names, _MOST_CHANGES_SHOWN)}"
        kernels = self.kernel_changes or KernelChanges([], [], {}, {})
        for verb, names in (("lost", kernels.removed), ("gained", kernels.added)):
            yield from _first([f"{verb} [kernel] {short_name(name)}" for name in names])
        lost = (f"{' '.join(names_of(g))} in {short_name(n)}" for n, g in kernels.lost_gpus.items())
        yield from _first([f"lost [kernel-gpu] {text}" for text in lost])
        if not (comparison.lost or comparison.gained or any(kernels[:3])):
            yield "nothing was lost or gained"
        by_growth = sorted(comparison.sizes.items(), key=lambda item: -abs(item[1][1] - item[1][0]))
        for name, (old, new) in by_growth[:_MOST_CHANGES_SHOWN]:
            yield f"{'grew' if new > old else 'shrank'} {name}, from {size(old)} to {size(new)}"
        for name, (old, new) in islice(kernels.grown.items(), _MOST_CHANGES_SHOWN):
            yield f"grew [kernel] {short_name(name)}, from {size(old)} to {size(new)}"

    def as_json(self) -> dict[str, Any]:
        result = {
            "wheel": str(self.wheel),
            "status": "failed" if self.findings.problems else "ok",
            "device_code": self.device_code,
            "problems": [problem.as_json() for problem in self.findings.problems],
            "warnings": [warning.as_json() for warning in self.findings.warnings],
            "modules": self.modules,
        }
        if self.kernels:
            result |= {"kernels": kernels_as_json(self.kernels), "cures": size_cures(self.kernels)}
        if not ((comparison := self.comparison) and (kernels := self.kernel_changes)):
            return result
        lost = [*comparison.lost, *(Change("kernel", name) for name in kernels.removed)]
        for name, gpus in kernels.lost_gpus.items():
            lost += (Change("kernel-gpu", f"{gpu} in {name}") for gpu in names_of(gpus))
        gained = [*comparison.gained, *(Change("kernel", name) for name in kernels.added)]
        sizes = [{"path": n, "old_bytes": a, "bytes": b} for n, (a, b) in comparison.sizes.items()]
        grown = [{"name": n, "old_bytes": a, "bytes": b} for n, (a, b) in kernels.grown.items()]
        return {
            **result,
            "lost": [change._asdict() for change in lost],
            "gained": [change._asdict() for change in gained],
            "resized": sizes,
            "grown_kernels": grown,
        }


class OldWheel(NamedTuple):
    contents: Contents
    sizes: WheelSizes


def _first(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_CHANGES_SHOWN
    return [
        *lines[:_MOST_CHANGES_SHOWN],
        *[f"  and {more:,} more, which --json lists"] * (more > 0),
    ]


def read_policy(text: str) -> str:
    name = re.sub(r"^manylinux_?", "", text.strip()).replace(".", "_")
    name = checks.OLD_TAGS.get(f"manylinux{name}", name)
    if name not in policy_names():
        hint = f"Use one of: {', '.join(policy_names())}."
        raise InputError(f'there is no policy "{text}"', where="--manylinux", hint=hint)
    return name


def read_old_wheel(wheel: Path) -> OldWheel:
    try:
        with tempfile.TemporaryDirectory() as scratch:
            contents = unpack(wheel, Path(scratch))
        return OldWheel(contents, measure_wheel(wheel))
    except WheelError as error:
        hint = "Check that this is the file you meant."
        raise InputError(str(error), where=f"--against {wheel}", hint=hint) from error


def audit_wheel(
    wheel: Path,
    manylinux: str | None,
    external_libs: Sequence[str],
    old: OldWheel | None,
    *,
    kernels: bool = False,
) -> Verdict:
    # A label such as +cu129 implies that the wheel has device code, but not for which GPUs.
    label = re.search(r"\+(?:[^-]*\.)?cu(\d\d)(\d)\b", wheel.name)
    cuda = f"{label[1]}.{label[2]}" if label else ""
    expected = checks.Expected(manylinux, cuda=cuda, device_code="any", external_libs=external_libs)
    try:
        contents, findings = checks.check_wheel(wheel, expected, Mode.AUDIT)
    except WheelError as error:
        problem = Finding(_NO_WHEEL, str(error), "Check that this is the file you meant.")
        return Verdict(wheel, Findings(problems=[problem]))
    for own in (findings.problems, findings.warnings):
        own[:] = [found._replace(hint=found.audit_hint or found.hint) for found in own]
    if not (old or kernels):
        return Verdict(wheel, findings, contents)
    sizes = measure_wheel(wheel, tries_compression=kernels)
    if unreadable := [*sizes.unreadable, *(old.sizes.unreadable if old else ())]:
        hint = "Its kernels are left out here."
        findings.warnings.append(Finding("device-code", some(unreadable), hint))
    return Verdict(
        wheel,
        findings,
        contents,
        compare(old.contents, contents) if old else None,
        compare_kernels(old.sizes, sizes) if old else None,
        sizes if kernels else None,
    )
