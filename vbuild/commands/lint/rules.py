"""The rules, whose codes never change, and what they report."""

from dataclasses import dataclass
from enum import Enum

from vbuild.core.dockerfile.saved import visible


class Rule(Enum):
    UNLOCKED_CACHE = "VB101"
    MIXED_MODES = "VB102"
    LOCK_ORDER = "VB103"
    EMPTIED_CACHE = "VB104"
    MANIFEST_DRIFT = "VB201"
    COMMAND_DRIFT = "VB202"
    MIXED_CUDA = "VB203"
    UNDECLARED_ARGUMENT = "VB204"
    RETIRED_ARGUMENT = "VB205"
    GLIBC_FLOOR = "VB206"


@dataclass(frozen=True)
class Violation:
    rule: Rule
    file: str
    line: int
    span: tuple[int, int]
    """The first and last line of its instruction or command, where an ignore comment applies."""
    message: str
    hint: str
    fixable: bool = False

    def __str__(self) -> str:
        first = f"{self.file}:{self.line}: {self.rule.value} {self.message}"
        return f"{visible(first)}\n  {visible(self.hint)}"

    def as_json(self) -> dict[str, object]:
        return {
            "code": self.rule.value,
            "rule": self.rule.name.lower().replace("_", "-"),
            "file": self.file,
            "line": self.line,
            "message": self.message,
            "hint": self.hint,
            "fixable": self.fixable,
        }


def short(text: str) -> str:
    """Truncate a value from a file, so that the findings that quote it stay small."""
    return text if len(text) <= 200 else f"{text[:200]}..."
