"""The rules that compare builds' versions and images with the manifest, and with each other."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from vbuild.commands.lint.arguments import cuda_release
from vbuild.commands.lint.builds import Build
from vbuild.commands.lint.manifests import ExpectedVersions
from vbuild.commands.lint.rules import Rule, Violation, short
from vbuild.commands.lint.scripts import Script
from vbuild.core.manifest.checks import cuda_of_image
from vbuild.core.manifest.values import split_image

_VERSION, _BUILDER, _RUNTIME = "CUDA_VERSION", "BUILD_BASE_IMAGE", "FINAL_BASE_IMAGE"
_ARM = re.compile(r"aarch64|arm64")


class _Use(NamedTuple):
    """One argument of one build."""

    script: Script
    build: Build
    name: str
    value: str
    line: int
    release: str

    @property
    def arch(self) -> str:
        return "aarch64" if _ARM.search(f"{self.value} {self.build.platform}") else "x86_64"

    @property
    def system(self) -> str | None:
        """The build's UBUNTU_VERSION, with which it deliberately picks another runtime image."""
        argument = self.build.arguments.get("UBUNTU_VERSION")
        return (argument.value or "$") if argument and self.name.upper() == _RUNTIME else None

    def violation(self, rule: Rule, but: str, hint: str) -> Violation:
        message = f"{self.name} is {short(self.value)}, but {but}"
        return Violation(rule, self.script.name, self.line, self.build.span, message, hint)


def drift(
    builds: Iterable[tuple[Script, Build]], versions: ExpectedVersions
) -> Iterator[Violation]:
    unsettled = []
    hint = "Change one of them, or let `vbuild build` pass it."
    for use in (use for script, build in builds for use in _uses(script, build)):
        if expected := _expected(use, versions):
            if not any(_same(use.value, value) for value in expected):
                yield use.violation(Rule.MANIFEST_DRIFT, f"{versions.name} has {expected[0]}", hint)
        elif versions.complete and use.release not in versions.releases:
            there = f"only CUDA {', '.join(versions.releases)}" if versions.releases else "no CUDA"
            yield use.violation(Rule.MANIFEST_DRIFT, f"{versions.name} has {there}", hint)
        elif not use.script.ignores.cover(Rule.COMMAND_DRIFT, use.build.span):
            unsettled.append(use)
    yield from _disagreements(unsettled)


def _uses(script: Script, build: Build) -> Iterator[_Use]:
    given = {name.upper(): value for name, (value, _) in build.arguments.items()}
    release = cuda_release(given.get(_VERSION))
    for name, (value, line) in build.arguments.items():
        if value and name.upper() in (_VERSION, _BUILDER, _RUNTIME):
            own = release if name.upper() == _VERSION else cuda_of_image(value) or release
            if own:
                yield _Use(script, build, name, value, line, own)


def _expected(use: _Use, versions: ExpectedVersions) -> list[str]:
    """The values that the manifest allows, or none if it says nothing about this one."""
    targets, name = versions.releases.get(use.release, []), use.name.upper()
    if name == _VERSION:
        return [target.cuda_version for target in targets[:1] if target.cuda_version]
    if name == _RUNTIME:
        bases = (image.base for t in targets for image in (t.plain_image, *t.images))
        images = [base for base in bases if base]
        system = use.system
        return [image for image in images if system is None or f"ubuntu{system}" in image]
    own = [target.builder_image for target in targets if target.arch == use.arch]
    # An image that names no architecture may be any target's.
    return own and own + [target.builder_image for target in targets]


def _same(value: str, expected: str) -> bool:
    """Whether a value matches, allowing a missing patch number or digest, or a mirror prefix."""
    if release := cuda_release(expected):
        return value == expected or value.count(".") < 2 or expected == release
    (name, tag, digest), (other, other_tag, other_digest) = map(split_image, (value, expected))
    if not f"/{name}".endswith("/" + other.removeprefix("docker.io/")):
        return False
    return digest == other_digest if digest and other_digest else tag == other_tag


def _disagreements(uses: list[_Use]) -> Iterator[Violation]:
    """Report the builds that pass a different value from the majority."""
    groups = defaultdict(list)
    for use in uses:
        name = use.name.upper()
        if name != _VERSION or use.value.count(".") == 2:
            arch = use.arch if name == _BUILDER else None
            groups[name, use.release, arch, use.system].append(use)
    for group in groups.values():
        [(usual, _)] = Counter(use.value for use in group).most_common(1)
        first = next(use for use in group if use.value == usual)
        for use in group:
            if not (_same(use.value, usual) or _same(usual, use.value)):
                yield use.violation(
                    Rule.COMMAND_DRIFT,
                    f"{first.script.name}:{first.line} passes {short(usual)}",
                    f"Pass the same in both, or add this CUDA {use.release} build to the manifest.",
                )
