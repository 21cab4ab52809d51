"""Which variant a wheel belongs to, and whether a release has all of its targets."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile

from packaging.version import Version

from vbuild.commands.index.entries import UNLABELLED, Entry, Shelf, Wheel
from vbuild.commands.index.install import Torch
from vbuild.common.protocol.redact import tokens_in_urls
from vbuild.common.wheelcheck.labels import FROM_GIT, add_label, remove_label
from vbuild.common.wheelcheck.tags import installs_on
from vbuild.core.errors import BuildError
from vbuild.core.manifest import Manifest, catalog
from vbuild.core.plan import Selection, Target, all_targets, grouped, select
from vbuild.core.project import Project

_TOOLCHAIN = re.compile(r"\b(cu\d{3}|cpu)\b")


@dataclass(frozen=True)
class Release:
    """What the manifest says that a release consists of."""

    project: str
    targets: Sequence[Target]
    labels: frozenset[str]
    """The labels of all profiles, so that `cu129.nightly` is not mistaken for `cu129`."""

    folders: Mapping[str, str]
    """For each target of a secondary package, the label of the matching main package."""
    is_preview: bool = False
    """Between two releases, the jobs of one commit may put different dates into the version."""

    @classmethod
    def of_each(cls, manifest: Manifest, project: Project) -> dict[str, "Release"]:
        """Return a Release for each of the repository's packages, by name."""
        targets = [t for t in select(manifest, Selection(all=True)) if t.makes_wheel]
        every = [target for other in manifest.with_each_profile() for target in all_targets(other)]
        mains = {t.group: t.label or _plain(t) for t in targets if not t.package}
        return {
            name: cls(
                name,
                own := [target for target in targets if target.package == key],
                frozenset(target.label for target in every if target.package == key),
                {t.name: mains.get(t.group, _plain(t)) for t in own if key},
            )
            for name, key in project.keys.items()
        }

    @cached_property
    def _labels_by_start(self) -> dict[str, list[str]]:
        return grouped(self.labels, lambda label: label.partition(".")[0])

    @cached_property
    def _targets_by_label(self) -> dict[str, list[Target]]:
        return grouped(self.targets, lambda target: target.label)

    @cached_property
    def _has_dockerfile(self) -> bool:
        return any(target.settings.dockerfile for target in self.targets)

    def label_in(self, version: Version) -> str:
        """The longest of the manifest's labels that the version has."""
        segments = (version.local or "").split(".")
        likely = (label for start in segments for label in self._labels_by_start.get(start, ()))
        found = (label for label in likely if add_label(version, label) == str(version))
        return max(found, key=len, default="")

    def _makers(self, name: str, version: Version) -> tuple[list[Target], list[Target]]:
        """Return the targets that give a wheel this label, and those that may leave it without."""
        label, toolchain = self.label_in(version), _TOOLCHAIN.search(version.local or "")
        fitting = [
            target
            for target in (self._targets_by_label.get(label, ()) if label else self.targets)
            if label or not toolchain or toolchain[0] == target.variant.toolchain
            if installs_on(name, target.python, target.arch)
        ]
        # Without a label, only the platform tag may tell one variant's wheel from another's.
        tagged = [t for t in fitting if f"manylinux_{t.settings.manylinux}_" in name]
        fitting = fitting if label or own_label(version) else tagged or fitting
        exact = [target for target in fitting if target.label == label]
        return exact, [target for target in fitting if not label and _may_lack_label(target, name)]

    def could_come_from(self, name: str, version: Version) -> list[Target]:
        return [target for own in self._makers(name, version) for target in own]

    def served_by(self, name: str, version: Version) -> list[Target]:
        exact, lacking = self._makers(name, version)
        if name.endswith("-any.whl"):
            # Beside a Dockerfile for another accelerator, a pure wheel is not the one for CUDA.
            if any(target.settings.dockerfile and not target.package for target in lacking):
                exact = [target for target in exact if not target.variant.cuda]
            return list({target.name: target for target in (*exact, *lacking)}.values())
        # A Dockerfile of the project's own may write a label of its own, such as rocm723.
        has_own_label = own_label(version) and not self.label_in(version)
        return (lacking or exact) if has_own_label else (exact or lacking)

    def check_complete(
        self, wheels: Sequence[Wheel], shelves: Mapping[Shelf, Mapping[str, Entry]]
    ) -> None:
        """Raise if a target has no wheel, either among `wheels` or already in the index."""
        numbers = {self.number(wheel.version) for wheel in wheels if wheel.project == self.project}
        served: dict[str, set[str]] = {number: set() for number in numbers}
        # A secondary package's wheel stands on the page of every variant.
        pages = (entries for shelf, entries in shelves.items() if shelf.project == self.project)
        for name, entry in {name: e for entries in pages for name, e in entries.items()}.items():
            if (number := self.number(entry.version)) in served:
                served[number].update(t.name for t in self.served_by(name, entry.version))
        if self.targets and not numbers:
            raise BuildError(
                f"there is no wheel of {self.project} among these",
                hint="Name its folder, or add them anyway with --allow-missing.",
            )
        for number in sorted(numbers):
            if missing := [t.name for t in self.targets if t.name not in served[number]]:
                raise BuildError(
                    f"{self.project} {number} has no wheel for {', '.join(missing)}",
                    hint="Build those too, or publish it as it is with --allow-missing.",
                )

    def number(self, version: Version) -> str:
        """Return the version without its label."""
        if self.is_preview:
            return version.base_version
        own = own_label(version) if self._has_dockerfile else ""
        return remove_label(version, self.label_in(version) or own)


def _plain(target: Target) -> str:
    return re.sub("[-_]", ".", target.variant.name.lower())


def _may_lack_label(target: Target, wheel_name: str) -> bool:
    """Whether no label is expected: for a project's own Dockerfile, or for a pure package."""
    return bool(target.settings.dockerfile or (target.package and wheel_name.endswith("-any.whl")))


def labels_of(wheel: Wheel, release: Release | None) -> list[str]:
    """Return the index folders for a wheel.

    A secondary package goes into each folder in which the main package may need it.
    """
    if release:
        served = release.served_by(wheel.path.name, wheel.version)
        if release.folders and served:
            return sorted({release.folders[target.name] for target in served})
        if label := release.label_in(wheel.version):
            return [label]
        if len(variants := set(map(_plain, served))) == 1 and not own_label(wheel.version):
            return list(variants)
    return [own_label(wheel.version) or UNLABELLED]


def torch_of(wheel: Wheel, label: str, release: Release | None) -> Torch:
    """Return the torch for the wheel in the folder `label`."""
    if not release:
        toolchain = _TOOLCHAIN.search(label)
        return Torch(toolchain and catalog.torch_index(toolchain[0]))
    for target in release.served_by(wheel.path.name, wheel.version):
        if release.folders.get(target.name, label) != label:
            continue
        variant = target.variant
        if stated := target.expand(target.settings.torch_index_url or ""):
            return Torch(None if any(tokens_in_urls(stated)) else stated, variant.torch)
        # A Dockerfile of the project's own may be for any other accelerator.
        if variant.cuda or not target.settings.dockerfile:
            return Torch(catalog.torch_index(variant.toolchain), variant.torch)
    return Torch()


def own_label(version: Version) -> str:
    segments = version.local.split(".") if version.local else []
    return ".".join(dropwhile(FROM_GIT.fullmatch, segments))
