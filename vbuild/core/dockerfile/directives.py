"""The parser directives at the top of a file."""

import re

from vbuild.core.dockerfile.errors import ParseError
from vbuild.core.dockerfile.lines import ASCII_SPACE, SPACE, Line
from vbuild.core.dockerfile.nodes import Directive

_NAMES = ("syntax", "escape", "check")
_DIRECTIVE = re.compile(rf"#[{SPACE}]*([A-Za-z]+)[ \t\f\r]*=(.+)")


class Directives:
    """The directives read so far. The first line that is not one ends them."""

    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        self._ended = False

    @property
    def escape(self) -> str:
        return self._values.get("escape", "\\")

    @property
    def standard_frontend(self) -> bool:
        """False if `# syntax=` hands the file to a frontend that may have rules of its own."""
        syntax = self._values.get("syntax")
        return syntax is None or "docker/dockerfile" in syntax

    def read(self, line: Line) -> Directive | None:
        match = None if self._ended else _DIRECTIVE.match(line.content.lstrip(SPACE))
        if match is None or match[1].lower() not in _NAMES:
            self._ended = True
            return None
        directive = Directive(line.raw, line.number, match[1].lower(), match[2].strip(ASCII_SPACE))
        self._check(directive)
        self._values[directive.name] = directive.value
        return directive

    def _check(self, directive: Directive) -> None:
        if directive.name in self._values:
            raise ParseError(
                f"the {directive.name} directive is given twice", directive.line, "Remove one."
            )
        if directive.name == "escape" and directive.value not in ("\\", "`"):
            raise ParseError(
                f"{directive.value!r} cannot be the escape character",
                directive.line,
                "Use a backslash or a backtick.",
            )
