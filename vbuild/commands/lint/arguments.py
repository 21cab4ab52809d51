"""The rules that check a build's arguments against its Dockerfile."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from vbuild.commands.lint import glibc
from vbuild.commands.lint.builds import Build
from vbuild.commands.lint.dockerfiles import LintedDockerfile
from vbuild.commands.lint.rules import Rule, Violation, short
from vbuild.commands.lint.scripts import Script
from vbuild.core.dockerfile.graph import bases, needed_for
from vbuild.core.dockerfile.variables import PLATFORM_ARGUMENTS, global_values
from vbuild.core.errors import did_you_mean
from vbuild.core.manifest.checks import cuda_of_image
from vbuild.core.manifest.values import cuda_version, release_of

# BuildKit reads these without an ARG.
_BUILT_IN = re.compile(r"(?i:(https?|ftp|no|all)_proxy)|BUILDKIT_\w+|SOURCE_DATE_EPOCH")
_AS_IN_PACKAGE_NAMES = re.compile(r"^(?:cu)?([0-9]{2})[.-]?([0-9])")
_MOST_SUGGESTED = 500


def cuda_release(version: str | None) -> str | None:
    """Parse a CUDA release as the manifest does, also accepting `12-9` and `129`."""
    try:
        return release_of(cuda_version(_AS_IN_PACKAGE_NAMES.sub(r"\1.\2", version or "")))
    except ValueError:
        return None


def dockerfile_of(build: Build, script: Path, root: Path) -> Path | None:
    """Find a build's Dockerfile, from the project's root or from the script's own folder.

    Return None unless exactly one file fits.
    """
    name = build.file or f"{build.context}/Dockerfile"
    if "$" in name or "\0" in name + build.folder:
        return None
    paths = {os.path.normpath(start / build.folder / name) for start in (root, script.parent)}
    found = [Path(path) for path in filter(os.path.isfile, paths)]
    return found[0] if len(found) == 1 and found[0].is_relative_to(root) else None


def is_remote(build: Build) -> bool:
    return bool(re.match(r"\w+://|git@|github\.com/", build.context or ""))


def argument_violations(
    script: Script, build: Build, linted: LintedDockerfile | None
) -> Iterator[Violation]:
    for rule, name, message, hint in (*_names(build, linted), *_images(build, linted)):
        yield Violation(rule, script.name, build.arguments[name].line, build.span, message, hint)


_Fault = tuple[Rule, str, str, str]  # the rule, the argument, the message and the hint


def _names(build: Build, linted: LintedDockerfile | None) -> Iterator[_Fault]:
    for name in build.arguments:
        if name == "BUILD_OS":
            message = "BUILD_OS is retired: every wheel is compiled on a manylinux image"
            hint = "Remove it. BUILD_BASE_IMAGE names the image."
            yield Rule.RETIRED_ARGUMENT, name, message, hint
        elif name in PLATFORM_ARGUMENTS or _BUILT_IN.fullmatch(name):
            continue
        elif linted and name not in linted.declared:
            message = f"{linted.name} never declares {short(name)}, so passing it does nothing"
            hint = _suggestion(name, linted.declared) or "Remove it, or add an ARG for it."
            yield Rule.UNDECLARED_ARGUMENT, name, message, hint


def _suggestion(name: str, declared: set[str]) -> str | None:
    if other := next((case for case in (name.lower(), name.upper()) if case in declared), None):
        return f'Did you mean "{other}"? Letter case counts.'
    return did_you_mean(name, declared) if len(declared) <= _MOST_SUGGESTED else None


def _images(build: Build, linted: LintedDockerfile | None) -> Iterator[_Fault]:
    known = {name: value or "$" for name, (value, _) in build.arguments.items()}
    cuda = next((name for name in known if name.upper() == "CUDA_VERSION"), None)
    builder = next((name for name in known if name.upper() == "BUILD_BASE_IMAGE"), None)
    release = cuda_release(known[cuda]) if cuda else None
    images = {known[builder]} if builder else set()
    compilers = set(images) if linted is None else set()
    if linted and (cuda or builder or known.keys() & global_values(linted.dockerfile, {}).keys()):
        used, compilers = _base_images(build, linted, known)
        if cuda in linted.declared and not build.open_ended:
            images |= used
    for image in sorted(images):
        if cuda and release and (other := cuda_of_image(image)) not in (None, release):
            if builder and image == known[builder]:
                message = f"{cuda} is {known[cuda]}, but {builder} holds CUDA {other}"
            else:
                message = f"{cuda} is {known[cuda]}, but the build is left on {short(image)}"
            hint = f"Pass a CUDA {release} image, or let `vbuild build --cuda {release}` pick it."
            yield Rule.MIXED_CUDA, cuda, message, hint
    if linted and builder and not cuda and not build.open_ended:
        default = global_values(linted.dockerfile, known).get("CUDA_VERSION")
        other = cuda_of_image(known[builder])
        if other and cuda_release(default) not in (None, other):
            message = f"{builder} holds CUDA {other}, but CUDA_VERSION is left at {default}"
            yield Rule.MIXED_CUDA, builder, message, "Pass CUDA_VERSION too."
    for name, image in known.items():
        if image in compilers and glibc.raises_floor(image):
            yield Rule.GLIBC_FLOOR, name, glibc.message(image), glibc.HINT


def _base_images(
    build: Build, linted: LintedDockerfile, passed: dict[str, str]
) -> tuple[set[str], set[str]]:
    """The images that the build is FROM, and those of them that a wheel is compiled on."""
    pairs = zip(linted.graph, bases(linted.dockerfile, passed), strict=True)
    graph = [node._replace(base=base) for node, base in pairs]
    names = [node.name for node in graph]
    target = build.target.lower() if build.target else next(reversed(names), None)
    if target is None or target not in names:
        return set(), set()
    needed, roots = needed_for(graph, names.index(target)), glibc.root_stages(graph)
    images = {number: str(graph[roots[number]].base) for number in needed}
    compiling = needed & glibc.wheel_runs(linted).keys()
    return set(images.values()), {images[number] for number in compiling}
