"""`vbuild audit`: run the wheel checks on a wheel that has no manifest."""

import re
import tempfile
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vbuild.common.wheelcheck import WheelError, checks
from vbuild.common.wheelcheck.compare import Comparison, compare
from vbuild.common.wheelcheck.contents import Contents, unpack
from vbuild.common.wheelcheck.device_code import names_of
from vbuild.common.wheelcheck.findings import Finding, Findings, Mode, explain, some
from vbuild.common.wheelcheck.policy import policy_names
from vbuild.core.errors import InputError
from vbuild.core.report.words import size, table

_NO_WHEEL = "file"
_MOST_CHANGES_SHOWN = 12


@dataclass(frozen=True)
class Verdict:
    wheel: Path
    findings: Findings
    contents: Contents | None = None
    comparison: Comparison | None = None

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
        if not (comparison.lost or comparison.gained):
            yield "nothing was lost or gained"
        by_growth = sorted(comparison.sizes.items(), key=lambda item: -abs(item[1][1] - item[1][0]))
        for name, (old, new) in by_growth[:_MOST_CHANGES_SHOWN]:
            yield f"{'grew' if new > old else 'shrank'} {name}, from {size(old)} to {size(new)}"

    def as_json(self) -> dict[str, Any]:
        result = {
            "wheel": str(self.wheel),
            "status": "failed" if self.findings.problems else "ok",
            "device_code": self.device_code,
            "problems": [problem.as_json() for problem in self.findings.problems],
            "warnings": [warning.as_json() for warning in self.findings.warnings],
            "modules": self.modules,
        }
        if not (comparison := self.comparison):
            return result
        sizes = [{"path": n, "old_bytes": a, "bytes": b} for n, (a, b) in comparison.sizes.items()]
        return {
            **result,
            "lost": [change._asdict() for change in comparison.lost],
            "gained": [change._asdict() for change in comparison.gained],
            "resized": sizes,
        }


def read_policy(text: str) -> str:
    name = re.sub(r"^manylinux_?", "", text.strip()).replace(".", "_")
    name = checks.OLD_TAGS.get(f"manylinux{name}", name)
    if name not in policy_names():
        hint = f"Use one of: {', '.join(policy_names())}."
        raise InputError(f'there is no policy "{text}"', where="--manylinux", hint=hint)
    return name


def read_old_wheel(wheel: Path) -> Contents:
    try:
        with tempfile.TemporaryDirectory() as scratch:
            return unpack(wheel, Path(scratch))
    except WheelError as error:
        hint = "Check that this is the file you meant."
        raise InputError(str(error), where=f"--against {wheel}", hint=hint) from error


def audit_wheel(
    wheel: Path, manylinux: str | None, external_libs: Sequence[str], old: Contents | None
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
    return Verdict(wheel, findings, contents, compare(old, contents) if old else None)
