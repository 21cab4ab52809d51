"""What the checks find, and how that is put in words."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

# The names that "wheel.allow" takes. docs/checks.md describes each.
CHECK_NAMES = (
    *("metadata", "version", "tag", "abi3", "symbols", "libraries", "cuda-libs", "torch-pin"),
    *("rpath", "exec-stack", "native-cpu", "device-code", "gpu-coverage", "lfs-pointer"),
    *("size", "contents", "import", "test", "prebuilt", "one-process", "entry-points"),
    *("exec-bit", "builder-paths"),
)
# What these checks find can be intended, so their errors name the waiver too.
_MAY_BE_INTENDED = (
    *("version", "abi3", "torch-pin", "native-cpu", "gpu-coverage", "contents", "prebuilt"),
    *("one-process", "entry-points", "exec-bit", "builder-paths"),
)
PASS_GPUS = 'Set "force_gpu_archs": true, which gives each nvcc call the GPUs of "gpu_archs".'


class Mode(Enum):
    """Who runs the checks that need only the file, and so how they treat what it cannot show."""

    BEFORE_INSTALL = auto()
    """A build that goes on to install the wheel, and then sees where its libraries come from."""
    OWN_DOCKERFILE = auto()
    """A build that has only the file, and a manifest that says what is intended."""
    AUDIT = auto()
    """Nothing says what is intended, so what may be right gets only a warning."""


class Finding(NamedTuple):
    check: str
    message: str
    hint: str
    is_risk: bool = False
    """A risk is only a warning. Any other finding is a definite defect, and fails the wheel."""
    audit_hint: str = ""
    """The hint for `vbuild audit`, if `hint` speaks of the manifest."""

    def as_json(self) -> dict[str, str]:
        return {"check": self.check, "message": self.message, "hint": self.hint}


@dataclass
class Findings:
    allow: Collection[str] = ()
    problems: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    waived: list[Finding] = field(default_factory=list)

    def add(self, found: Iterable[Finding]) -> None:
        for finding in found:
            kind = self.warnings if finding.is_risk else self.problems
            kind = self.waived if finding.check in self.allow else kind
            if finding not in kind:
                kind.append(finding)

    def warning_texts(self) -> list[str]:
        """Return one text for each group of warnings with the same hint, and for each waiver."""
        waivers = [f'"wheel.allow" waives [{f.check}] {f.message}' for f in self.waived]
        return [*_by_hint(self.warnings, ""), *waivers]


def _by_hint(findings: Sequence[Finding], indent: str) -> list[str]:
    lines: dict[str, list[str]] = {}
    for finding in findings:
        lines.setdefault(finding.hint, []).append(f"[{finding.check}] {finding.message}")
    return ["\n".join([*own, indent + hint]).rstrip() for hint, own in lines.items()]


def explain(findings: Sequence[Finding], *, has_manifest: bool = True) -> str:
    """Format the findings as lines of text, with each hint shown once."""
    lines = _by_hint(findings, "  ")
    names = dict.fromkeys(f'"{f.check}"' for f in findings if f.check in _MAY_BE_INTENDED)
    if names and has_manifest:
        lines.append(f'  If that is intended, add {" and ".join(names)} to "wheel.allow".')
    return "\n".join(lines)


def some(names: Sequence[str], most: int = 3) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
