"""What is installed in /opt/venv, and which of it a list of requirements brings."""

import csv
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from vbuild.container.paths import VENV, site_packages


@dataclass
class Distribution:
    info: Path
    """Its .dist-info folder."""
    extras: set[str] = field(default_factory=set)
    """Those that were asked for."""

    @property
    def name(self) -> str:
        return canonicalize_name(self.info.stem.rpartition("-")[0])

    def requires(self) -> list[str]:
        text = (self.info / "METADATA").read_text("utf-8", "replace")
        return parse_email(text)[0].get("requires_dist", [])

    def files(self) -> list[str]:
        """As absolute paths."""
        record = self.info / "RECORD"
        rows = csv.reader(record.read_text("utf-8").splitlines() if record.exists() else [])
        return [os.path.normpath(f"{self.info.parent}/{row[0]}") for row in rows if row]


def installed() -> dict[str, Distribution]:
    found = map(Distribution, sorted(site_packages().glob("*.dist-info")))
    return {distribution.name: distribution for distribution in found}


def required_by(lines: Iterable[str]) -> dict[str, Distribution]:
    """The distributions that these requirements name, with all that those require in turn."""
    there, markers = installed(), _marker_values()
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


def _marker_values() -> dict[str, str]:
    """/opt/venv's Python is not the one that runs this."""
    config = (VENV / "pyvenv.cfg").read_text()
    found = re.search(r"^version(?:_info)? = ((\d+\.\d+)(\.\d+)?)", config, re.MULTILINE)
    assert found, "uv and venv both write the version"
    full = found[1]
    return {"python_version": found[2], "python_full_version": full, "implementation_version": full}


def _applying(lines: Iterable[str], markers: dict[str, str]) -> Iterator[Requirement]:
    for line in lines:
        with suppress(InvalidRequirement):
            # A line of a requirements file may end with options, such as --hash.
            wanted = Requirement(line.partition(" --")[0].strip())
            if wanted.marker is None or wanted.marker.evaluate(markers):
                yield wanted
