"""Expand the variables in FROM lines, as far as the file and the build arguments allow."""

import re
from collections.abc import Mapping

from vbuild.core.dockerfile.nodes import Dockerfile
from vbuild.core.dockerfile.shell import unquote

# Values can double at each ARG. No image or stage has a name this long.
_LONGEST = 1024
_UNKNOWN = "${...}"
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?:(:?[-+])((?:[^{}]|\{[^{}]*\})*))?\}")
_PLATFORM = {"OS": "linux", "ARCH": "amd64", "PLATFORM": "linux/amd64", "VARIANT": ""}
PLATFORM_ARGUMENTS = {
    side + part: value for side in ("TARGET", "BUILD") for part, value in _PLATFORM.items()
}


def expand(text: str, values: Mapping[str, str]) -> str:
    """Expand variables. One without a value stays as written, so a `$` marks an unknown."""

    def value_of(match: re.Match[str]) -> str:
        value, operator = values.get(match[1] or match[2]), match[3]
        if not operator:
            return match[0] if value is None else value
        is_set = bool(value) if ":" in operator else value is not None
        if operator.endswith("+"):
            return expand(match[4], values) if is_set else ""
        return (value or "") if is_set else expand(match[4], values)

    expanded = _VARIABLE.sub(value_of, text) if len(text) <= _LONGEST else text
    return expanded if len(expanded) <= _LONGEST else _UNKNOWN


def global_values(dockerfile: Dockerfile, passed: Mapping[str, str]) -> dict[str, str]:
    """Return the values of the global ARGs on amd64, with `passed` overriding their defaults."""
    values = dict(PLATFORM_ARGUMENTS)
    for instruction in dockerfile.preamble:
        for name, default, _ in instruction.declarations:
            if name in passed:
                values[name] = passed[name]
            elif default is not None:
                values[name] = expand(unquote(default), values)
    return values
