"""`vbuild audit`: the wheel checks, for a wheel that has no manifest to say what it should be."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vbuild.errors import InputError
from vbuild.wheelcheck import WheelError, checks, fatbin
from vbuild.wheelcheck.policy import policy_names

_NO_WHEEL = "file"


@dataclass(frozen=True)
class Verdict:
    wheel: Path
    report: checks.Report

    @property
    def exit_code(self) -> int:
        return max((2 if p.check == _NO_WHEEL else 1 for p in self.report.problems), default=0)

    @property
    def device_code(self) -> list[str]:
        return [fatbin.name_of(code) for code in sorted(self.report.device_code)]

    def __str__(self) -> str:
        if self.report.problems:
            problems = textwrap.indent(checks.explain(self.report.problems), "  ")
            return f"{self.wheel}: failed\n{problems}"
        return f"{self.wheel}: ok" + (
            f" ({' '.join(self.device_code)})" if self.device_code else ""
        )

    def as_json(self) -> dict[str, Any]:
        return {
            "wheel": str(self.wheel),
            "status": "failed" if self.report.problems else "ok",
            "device_code": self.device_code,
            "problems": [problem._asdict() for problem in self.report.problems],
        }


def read_policy(text: str) -> str:
    name = re.sub(r"^manylinux_?", "", text.strip()).replace(".", "_")
    name = checks.OLD_TAGS.get(f"manylinux{name}", name)
    if name not in policy_names():
        hint = f"Use one of: {', '.join(policy_names())}."
        raise InputError(f'there is no policy "{text}"', where="--manylinux", hint=hint)
    return name


def audit_wheel(wheel: Path, manylinux: str | None, external_libs: Sequence[str]) -> Verdict:
    # A label such as +cu129 promises device code, though not for which GPUs.
    label = re.search(r"\+(?:[^-]*\.)?cu(\d\d)(\d)\b", wheel.name)
    cuda = f"{label[1]}.{label[2]}" if label else ""
    expected = checks.Expected(manylinux, cuda=cuda, device_code="any", external_libs=external_libs)
    try:
        return Verdict(wheel, checks.check_wheel(wheel, expected))
    except WheelError as error:
        problem = checks.Problem(_NO_WHEEL, str(error), "Check that this is the file you meant.")
        return Verdict(wheel, checks.Report([problem]))
