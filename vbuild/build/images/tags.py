"""The names of a target's image."""

import re
from contextlib import suppress

from packaging.version import InvalidVersion, Version

from vbuild.build.run import Run
from vbuild.errors import InputError
from vbuild.manifest.values import split_image
from vbuild.plan import Target
from vbuild.wheelcheck.labels import remove_label

_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_NAME = re.compile(
    rf"(?:[A-Za-z0-9.-]+(?::\d+)?/)?{_PART}(?:/{_PART})*:\w[\w.-]{{0,127}}", re.ASCII
)


def _image_targets(run: Run) -> list[Target]:
    return [target for target in run.targets if run.makes_image(target)]


def _patterns(run: Run, target: Target) -> list[str]:
    if run.options.tag:
        return list(run.options.tag)
    image = target.settings.image
    if run.options.push and not image.repository:
        raise target.variant.error(
            "image.repository", "--push needs a repository", "Set it, or name the image with -t."
        )
    return [f"{image.repository or run.project.name}:{tag}" for tag in image.tags]


def _names(run: Run, target: Target, version: str) -> list[str]:
    names = (target.expand(pattern, version=version) for pattern in _patterns(run, target))
    return [name if split_image(name)[1] else f"{name}:latest" for name in names]


def tags_of(run: Run, target: Target, version: str) -> dict[str, str]:
    """Each tag, with the manifest list that it belongs in, or "".

    Where architectures would share a tag, each adds its own name, and the list takes the tag.
    """
    # A project with a Dockerfile of its own may have any text as its version.
    with suppress(InvalidVersion):
        version = remove_label(Version(version), target.label) if "+" in version else version
    version = re.sub(r"[^\w.-]", "-", version)
    kin = [
        other
        for other in (_image_targets(run) if run.options.tag else run.all_targets)
        if (other.variant.name, other.python) == (target.variant.name, target.python)
        and other.arch != target.arch
    ]
    shared = {name for other in kin for name in _names(run, other, version)}
    return {
        f"{name}-{target.arch}" if name in shared else name: name if name in shared else ""
        for name in _names(run, target, version)
    }


def check_tags(run: Run) -> None:
    """Before anything is built."""
    owners: dict[str, str] = {}
    for target in _image_targets(run):
        for tag in tags_of(run, target, "VERSION"):
            if not _NAME.fullmatch(tag):
                hint = "Write it as HOST/NAME:TAG, with NAME in lower case."
                raise InputError(f'"{tag}" cannot name an image', hint=hint)
            if owners.setdefault(tag, target.name) != target.name:
                raise InputError(
                    f"{owners[tag]} and {target.name} would both be the image {tag}",
                    hint="Select one of them, or put {variant} and {python_tag} in the tag.",
                )
        if not _patterns(run, target):
            raise target.variant.error("image.tags", "is empty", "Name a tag, or remove the key.")
