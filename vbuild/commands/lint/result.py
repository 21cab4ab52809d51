"""What a run of lint found and changed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from vbuild.commands.lint.rules import Violation
from vbuild.core.errors import InputError

_CONTEXT = 3


class Edit(NamedTuple):
    file: str
    old: str
    new: str
    locks: int  # how many were added

    def diff(self) -> Iterator[str]:
        """Yield a unified diff. A fix moves no line, so this avoids difflib's quadratic search."""
        old, new = _lines(self.old), _lines(self.new)
        changed = [at for at in range(len(old)) if old[at] != new[at]]
        near = {at + step for at in changed for step in range(-_CONTEXT, _CONTEXT + 1)}
        kept = [at for at in range(len(old)) if at in near]
        yield f"--- a/{self.file}\n+++ b/{self.file}\n"
        for _, run in groupby(enumerate(kept), key=lambda pair: pair[1] - pair[0]):
            hunk = [at for _, at in run]
            yield f"@@ -{hunk[0] + 1},{len(hunk)} +{hunk[0] + 1},{len(hunk)} @@\n"
            for at in hunk:
                yield f" {old[at]}" if old[at] == new[at] else f"-{old[at]}+{new[at]}"


def _lines(text: str) -> list[str]:
    *lines, last = text.split("\n")
    ended = [f"{line}\n" for line in lines]
    return [*ended, f"{last}\n\\ No newline at end of file\n"] if last else ended


@dataclass
class Result:
    files: int = 0
    violations: list[Violation] = field(default_factory=list)
    errors: list[InputError] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    written: list[Edit] = field(default_factory=list)
    proposed: list[Edit] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        return InputError.exit_code if self.errors else int(bool(self.violations))

    def diff(self) -> str:
        return "".join(line for edit in self.proposed for line in edit.diff())

    def as_json(self, with_diff: bool) -> dict[str, Any]:
        return {
            "files": self.files,
            "findings": [violation.as_json() for violation in self.violations],
            "fixed": [{"file": edit.file, "locks": edit.locks} for edit in self.written],
            "errors": [
                {"where": error.where, "message": error.message, "hint": error.hint}
                for error in self.errors
            ],
            **({"diff": self.diff()} if with_diff else {}),
        }

    def summary(self) -> str:
        lines = [f"Locked {_count(edit.locks, 'mount')} in {edit.file}." for edit in self.written]
        last = f"{_count(len(self.violations), 'finding')} in {_count(self.files, 'file')}."
        if fixable := sum(violation.fixable for violation in self.violations):
            last += f" --fix cures {fixable}."
        if self.errors:
            last += f" {_count(len(self.errors), 'error')}."
        return "\n".join([*lines, last])


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
