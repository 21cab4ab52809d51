"""Which variant a wheel belongs to, and whether a release has all of its targets."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile

from packaging.version import Version

from vbuild.errors import BuildError
from vbuild.index.entries import Entry, Shelf, Wheel
from vbuild.manifest import Manifest, from_source
from vbuild.plan import Selection, Target, all_targets, select
from vbuild.wheelcheck.labels import FROM_GIT, add_label, remove_label
from vbuild.wheelcheck.tags import installs_on

UNLABELLED = "default"
_TOOLCHAIN = re.compile(r"\b(cu\d{3}|cpu)\b")


@dataclass(frozen=True)
class Release:
    """What the manifest says that a release consists of."""

    project: str
    targets: Sequence[Target]
    labels: frozenset[str]
    """Those of every profile too, so that `cu129.nightly` is not taken for `cu129`."""

    @classmethod
    def of(cls, manifest: Manifest, project: str) -> "Release":
        targets = [t for t in select(manifest, Selection(all=True)) if t.makes_wheel]
        profiles = (None, *manifest.document.profiles)
        others = (from_source(manifest.source, manifest.path, name) for name in profiles)
        labels = frozenset(target.label for other in others for target in all_targets(other))
        return cls(project, targets, labels)

    def label_in(self, version: Version) -> str:
        """The longest of the manifest's labels that the version has."""
        found = (label for label in self.labels if add_label(version, label) == str(version))
        return max(found, key=len, default="")

    def served_by(self, name: str, version: Version) -> list[Target]:
        label, toolchain = self.label_in(version), _TOOLCHAIN.search(version.local or "")
        return [
            target
            for target in self.targets
            # A Dockerfile of the project's own need not give its wheel the label.
            if target.label == label or (target.settings.dockerfile and not label)
            if label or not toolchain or toolchain[0] == target.variant.toolchain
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
        numbers = {self._number(wheel.version) for wheel in wheels if wheel.project == self.project}
        if not numbers:
            raise BuildError(
                f"none of these wheels is one of {self.project}",
                hint="Name its folder, or add them anyway with --allow-missing.",
            )
        for number in sorted(numbers):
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
    return ".".join(dropwhile(FROM_GIT.fullmatch, segments))
