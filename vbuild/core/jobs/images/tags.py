"""The names of a target's images."""

import re
from contextlib import suppress

from packaging.version import InvalidVersion, Version

from vbuild.common.wheelcheck.labels import remove_label
from vbuild.core.errors import InputError, did_you_mean
from vbuild.core.jobs.release_tag import is_released_elsewhere
from vbuild.core.jobs.run import Run
from vbuild.core.manifest.values import split_image
from vbuild.core.plan import Image, Target
from vbuild.core.plan.images import REPOSITORY, TAG


def _patterns(run: Run, target: Target, image: Image) -> list[str]:
    if run.options.tag:
        return list(run.options.tag)
    repository = image.settings.repository or run.project.name_of(target.package)
    return [f"{repository}:{tag}" for tag in image.settings.tags]


def _names(run: Run, target: Target, image: Image, version: str) -> list[str]:
    patterns = _patterns(run, target, image)
    names = (run.expand(target, pattern, version=version) for pattern in patterns)
    return [name if split_image(name)[1] else f"{name}:latest" for name in names]


def plain_version(target: Target, version: str) -> str:
    """Return the value of `{version}`, which is the version without the variant's label."""
    # A project with a Dockerfile of its own may have any text as its version.
    with suppress(InvalidVersion):
        return remove_label(Version(version), target.label) if "+" in version else version
    return version


def on_other_archs(run: Run, target: Target, image: Image) -> list[tuple[Target, Image]]:
    """Return the same image for each of the other CPU architectures, with its target."""
    key = target.package, target.variant.name, target.python
    return [
        (other, own)
        for other in (run.targets if run.options.tag else run.all_targets)
        if (other.package, other.variant.name, other.python) == key and other.arch != target.arch
        for own in other.images
        if own.name == image.name
    ]


def tags_of(run: Run, target: Target, image: Image, version: str) -> dict[str, str]:
    """Map each of the image's tags to the manifest list that it belongs in, or to "".

    If several architectures would share a tag, each appends its name to the tag, and the manifest
    list gets the original tag.
    """
    version, options = plain_version(target, version), run.options
    may_replace = not options.push or options.release_tag or options.tag
    # With a fixed version, each commit after a release would replace that release's image.
    if not may_replace and is_released_elsewhere(run.context, version):
        version += f"-g{run.commit[:9]}"
    version = re.sub(r"[^\w.-]", "-", version)
    others = on_other_archs(run, target, image)
    shared = {name for other in others for name in _names(run, *other, version)}
    return {
        f"{name}-{target.arch}" if name in shared else name: name if name in shared else ""
        for name in _names(run, target, image, version)
    }


def check_tags(run: Run) -> None:
    """Validate the images' names and settings before anything is built."""
    _check_choice(run)
    owners: dict[str, tuple[Target, Image]] = {}
    for target in run.targets:
        for image in run.images_of(target):
            _check_settings(run, target, image)
            for name in tags_of(run, target, image, "VERSION"):
                repository, tag, digest = split_image(name)
                if digest or not (REPOSITORY.fullmatch(repository) and TAG.fullmatch(tag)):
                    hint = "Write it as HOST/NAME:TAG, with NAME in lower case."
                    raise InputError(f'"{name}" cannot name an image', hint=hint)
                other, its_image = owners.setdefault(name, (target, image))
                if its_image.name != image.name:
                    raise InputError(
                        f'the images "{its_image.name}" and "{image.name}" would both be {name}',
                        hint="Select one of them with --image-name.",
                    )
                if other is not target:
                    raise InputError(
                        f"{other.name} and {target.name} would both be the image {name}",
                        hint="Select one of them, or put {variant} and {python_tag} in the tag.",
                    )


def _check_choice(run: Run) -> None:
    targets = filter(run.wants_images_of, run.targets)
    there = dict.fromkeys(image.name for t in targets for image in t.images if image.name)
    for name in run.options.image_name:
        if name not in there:
            hint = f"They have: {', '.join(there)}." if there else 'Name images under "images".'
            raise InputError(
                "the selected targets have no such image",
                where=f"--image-name {name}",
                hint=did_you_mean(name, there) or hint,
            )
    if run.options.image and not any(map(run.images_of, run.targets)):
        hint = 'Check each image\'s "targets". One whose base names CUDA is for CUDA variants only.'
        if not any(not target.package for target in filter(run.wants_images_of, run.targets)):
            hint = 'A package needs "image" or "images" of its own, and must be named in --package.'
        raise InputError("the selected targets have no image", hint=hint)


def _check_settings(run: Run, target: Target, image: Image) -> None:
    settings, error = image.settings, target.variant.image_error
    if run.options.push and not (run.options.tag or settings.repository):
        hint = "Set it, or name the image with -t."
        raise error(image.name, "repository", "--push needs a repository", hint)
    if not _patterns(run, target, image):
        raise error(image.name, "tags", "is empty", "Name a tag, or remove the key.")
    if not (image.base or target.settings.dockerfile):
        hint = "Set it to the base image that the runtime image should use."
        problem = "vbuild has no default for this CUDA release"
        raise target.variant.error("runtime_image", problem, hint)
    for values in (settings.labels, settings.env, settings.build_args):
        for text in values.values():
            run.expand(target, text)
