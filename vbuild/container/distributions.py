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

from vbuild.container.paths import VENV, site_packages
from vbuild.wheelcheck import local_wheels


@dataclass
class Distribution:
    info: Path
    """Its .dist-info folder."""
    extras: set[str] = field(default_factory=set)
    """The extras that were requested."""

    @property
    def name(self) -> str:
        return canonicalize_name(self.info.stem.rpartition("-")[0])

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


def required_by(lines: Iterable[str]) -> dict[str, Distribution]:
    """The distributions that these requirements name, with all that those require in turn."""
    there, markers = installed(), local_wheels.linux_markers(python_version(), platform.machine())
    reached: dict[str, Distribution] = {}
    pending = list(_applying(lines, markers))
    while pending:
        wanted = pending.pop()
        if distribution := there.get(canonicalize_name(wanted.name)):
            new = wanted.extras - distribution.extras
            new |= set() if distribution.name in reached else {""}
            reached[distribution.name] = distribution
            distribution.extras |= wanted.extras
            for extra in new:
                pending += _applying(distribution.requires(), {**markers, "extra": extra})
    return reached


def files_of(lines: Iterable[str]) -> set[str]:
    return {path for distribution in required_by(lines).values() for path in distribution.files()}


def python_version() -> str:
    """Read the version of /opt/venv's Python, which is not the one that runs this code."""
    config = (VENV / "pyvenv.cfg").read_text()
    found = re.search(r"^version(?:_info)? = (\d+\.\d+(\.\d+)?)", config, re.MULTILINE)
    assert found, "uv and venv both write the version"
    return found[1]


def _applying(lines: Iterable[str], markers: dict[str, str]) -> Iterator[Requirement]:
    for wanted in filter(None, map(local_wheels.parse, lines)):
        if wanted.marker is None or wanted.marker.evaluate(markers):
            yield wanted
