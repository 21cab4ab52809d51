"""The distributions in /opt/venv, and which of them a list of requirements pulls in."""

import csv
import os
import platform
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from vbuild.common import dependencies
from vbuild.common.wheelcheck import local_wheels
from vbuild.container.paths import VENV, site_packages


@dataclass
class Distribution:
    info: Path
    """Its .dist-info folder."""
    extras: set[str] = field(default_factory=set)
    """The extras that were requested."""

    @property
    def name(self) -> str:
        return canonicalize_name(self.info.stem.rpartition("-")[0])

    @property
    def version(self) -> str:
        return self.info.stem.rpartition("-")[2]

    def requires(self) -> list[str]:
        text = (self.info / "METADATA").read_text("utf-8", "replace")
        return parse_email(text)[0].get("requires_dist", [])

    def files(self) -> list[str]:
        """Return the absolute path of each installed file."""
        record = self.info / "RECORD"
        rows = csv.reader(record.read_text("utf-8").splitlines() if record.exists() else [])
        return [os.path.normpath(f"{self.info.parent}/{row[0]}") for row in rows if row]


def installed() -> dict[str, Distribution]:
    found = map(Distribution, sorted(site_packages().glob("*.dist-info")))
    return {distribution.name: distribution for distribution in found}


def _follow(
    lines: Iterable[str], there: dict[str, Distribution]
) -> Iterator[dependencies.Dependency]:
    markers = local_wheels.linux_markers(python_version(), platform.machine())
    return dependencies.follow(
        lines, lambda name, _: there[name].requires() if name in there else [], markers
    )


def required_by(lines: Iterable[str]) -> dict[str, Distribution]:
    """The distributions that these requirements name, with all that those require in turn."""
    there, reached = installed(), {}
    for name, wanted, _ in _follow(lines, there):
        if name in there:
            reached[name] = there[name]
            reached[name].extras |= wanted.extras
    return reached


def unmet(lines: Iterable[str]) -> Iterator[Requirement]:
    """Yield the requirements, direct or not, that no installed distribution meets."""
    there = installed()
    for name, wanted, _ in _follow(lines, there):
        if name not in there or not wanted.specifier.contains(there[name].version, True):
            yield wanted


def files_of(lines: Iterable[str]) -> set[str]:
    return {path for distribution in required_by(lines).values() for path in distribution.files()}


def python_version() -> str:
    """Read the version of /opt/venv's Python, which is not the one that runs this code."""
    config = (VENV / "pyvenv.cfg").read_text()
    found = re.search(r"^version(?:_info)? = (\d+\.\d+(\.\d+)?)", config, re.MULTILINE)
    assert found, "uv and venv both write the version"
    return found[1]
