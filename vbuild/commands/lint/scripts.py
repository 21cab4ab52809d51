"""A shell script, a CI file or a Markdown page, read for its builds."""

import re
from dataclasses import dataclass
from pathlib import Path

from vbuild.commands.lint.builds import Build, builds_in
from vbuild.commands.lint.files import Kind
from vbuild.commands.lint.ignores import Ignores
from vbuild.commands.lint.markdown import markdown_builds
from vbuild.commands.lint.shell import commands
from vbuild.commands.lint.workflows import yaml_builds
from vbuild.core.dockerfile.saved import LIMIT_MB
from vbuild.core.errors import InputError
from vbuild.core.text import AS_UTF_8, read_bytes, shown, with_lf

_YAML_LEAD = re.compile(r"^[ \t]*(?:- +)?(?:[\w-]+: +)?(?:([\"'])(.*)\1[ \t]*$)?", re.M)


@dataclass(frozen=True)
class Script:
    path: Path
    name: str
    builds: list[Build]
    ignores: Ignores


def read_script(path: Path, kind: Kind, warnings: list[str]) -> Script:
    text, name = with_lf(read_bytes(path, LIMIT_MB).decode("utf-8-sig", "replace")), shown(path)
    if "\0" in text[:4]:
        warnings.append(f"{name} is not checked, because it is not UTF-8. {AS_UTF_8}")
    if "build-arg" not in text:  # every rule is about arguments
        return Script(path, name, [], Ignores(""))
    return Script(path, name, _builds(text, name, kind, warnings), Ignores(text))


def _builds(text: str, name: str, kind: Kind, warnings: list[str]) -> list[Build]:
    if kind is Kind.MARKDOWN:
        return list(markdown_builds(text))
    if kind is Kind.YAML:
        try:
            return yaml_builds(text, name)
        except InputError as error:  # pipeline templates are often not valid YAML until rendered
            warnings.append(f"{error}, so it is read line by line")
            text = _YAML_LEAD.sub(r"\2", text)
    return list(builds_in(list(commands(text)), {}))
