"""`# vbuild: ignore[VB101]` comments."""

import re
from bisect import bisect_left

from vbuild.commands.lint.rules import Rule

_MARKER = re.compile(r"(?:#|<!--)[ \t]*vbuild:[ \t]*ignore(-file)?(?![-\w])[ \t]*(?:\[([^]]*))?")
_CODES = {rule.value: rule for rule in Rule}
# Lines that may come between a comment and its command: other comments, and block openers.
_PASSED_OVER = re.compile(r"\s*(?:$|#|<!--|```|~~~|(?:- +)?(?:[\w-]+: +)?[|>][-+]?\s*$)")


class Ignores:
    """A file's ignore comments. Each covers the command that it is in, or else the next one."""

    def __init__(self, text: str) -> None:
        self.unknown: list[tuple[int, str]] = []
        self._lines: dict[Rule, list[int]] = {rule: [] for rule in Rule}
        self._whole_file: set[Rule] = set()
        waiting: set[Rule] = set()
        lines = text.removeprefix("\ufeff").split("\n") if "vbuild:" in text else []
        for number, line in enumerate(lines, 1):
            if marker := _MARKER.search(line):
                (self._whole_file if marker[1] else waiting).update(self._rules(marker[2], number))
            if not _PASSED_OVER.match(line):
                for rule in waiting:
                    self._lines[rule].append(number)
                waiting.clear()

    def _rules(self, listed: str | None, line: int) -> list[Rule]:
        if listed is None:
            return list(Rule)
        codes = listed.upper().replace(",", " ").split()
        self.unknown += [(line, code) for code in codes if code not in _CODES]
        return [_CODES[code] for code in codes if code in _CODES]

    @property
    def cover_everything(self) -> bool:
        return self._whole_file == set(Rule)

    def cover(self, rule: Rule, span: tuple[int, int]) -> bool:
        lines = self._lines[rule]
        at = bisect_left(lines, span[0])
        return rule in self._whole_file or (at < len(lines) and lines[at] <= span[1])
