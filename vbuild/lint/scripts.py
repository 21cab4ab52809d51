"""A shell script, a CI file or a Markdown page, read for its builds."""

import re
from dataclasses import dataclass
from pathlib import Path

from vbuild.dockerfile.saved import LIMIT_MB
from vbuild.errors import InputError
from vbuild.lint.builds import Build, builds_in
from vbuild.lint.files import Kind
from vbuild.lint.ignores import Ignores
from vbuild.lint.markdown import markdown_builds
from vbuild.lint.shell import commands
from vbuild.lint.workflows import yaml_builds
from vbuild.text import decode_leniently, read_bytes, shown

_YAML_LEAD = re.compile(r"^[ \t]*(?:- +)?(?:[\w-]+: +)?(?:([\"'])(.*)\1[ \t]*$)?", re.M)


@dataclass(frozen=True)
class Script:
    path: Path
    name: str
    builds: list[Build]
    ignores: Ignores


def read_script(path: Path, kind: Kind, warnings: list[str]) -> Script:
    text, name = decode_leniently(read_bytes(path, LIMIT_MB)), shown(path)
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
