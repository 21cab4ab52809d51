"""Which variant a wheel belongs to, and whether a release has all of its targets."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile

from packaging.version import Version

from vbuild.errors import BuildError
from vbuild.index.entries import Entry, Shelf, Wheel
from vbuild.plan import Target
from vbuild.wheelcheck.labels import add_label, remove_label
from vbuild.wheelcheck.tags import installs_on

UNLABELLED = "default"
# What setuptools-scm and versioneer put into a local version: a count, a commit, a date.
_FROM_GIT = re.compile(r"\d+|g?[0-9a-f]{7,}|dirty|untagged")


@dataclass(frozen=True)
class Release:
    """What the manifest says that a release consists of."""

    project: str
    targets: Sequence[Target]

    def label_in(self, version: Version) -> str:
        """The longest of the targets' labels that the version has."""
        labels = {t.label for t in self.targets if add_label(version, t.label) == str(version)}
        return max(labels, key=len, default="")

    def served_by(self, name: str, version: Version) -> list[Target]:
        # A Dockerfile of the project's own need not give its wheel the label.
        label = self.label_in(version)
        return [
            target
            for target in self.targets
            if target.label == label or (target.settings.dockerfile and not label)
            if installs_on(name, target.python, target.arch)
        ]

    def check_complete(
        self, wheels: Sequence[Wheel], shelves: Mapping[Shelf, Mapping[str, Entry]]
    ) -> None:
        """The wheels that the index has already count too."""
        served: dict[str, set[str]] = {}
        for shelf, entries in shelves.items():
            for name, entry in entries.items() if shelf.project == self.project else ():
                targets = self.served_by(name, entry.version)
                served.setdefault(self._number(entry.version), set()).update(
                    t.name for t in targets
                )
        for number in sorted(
            {self._number(w.version) for w in wheels if w.project == self.project}
        ):
            if missing := [t.name for t in self.targets if t.name not in served[number]]:
                raise BuildError(
                    f"{self.project} {number} has no wheel for {', '.join(missing)}",
                    hint="Build those too, or publish it as it is with --allow-missing.",
                )

    def _number(self, version: Version) -> str:
        return remove_label(version, self.label_in(version))


def label_of(wheel: Wheel, release: Release | None) -> str:
    """The name of its folder in the index."""
    if release and wheel.project == release.project:
        if label := release.label_in(wheel.version):
            return label
        variants = {t.variant.name for t in release.served_by(wheel.path.name, wheel.version)}
        if len(variants) == 1 and not _own_label(wheel.version):
            return variants.pop().replace("-", ".")
    return _own_label(wheel.version) or UNLABELLED


def _own_label(version: Version) -> str:
    segments = version.local.split(".") if version.local else []
    return ".".join(dropwhile(_FROM_GIT.fullmatch, segments))
