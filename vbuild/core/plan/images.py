"""Work out a target's images and their base images, and validate their tags."""

import re
from collections.abc import Iterator, Mapping

from vbuild.core.errors import did_you_mean
from vbuild.core.manifest import placeholders
from vbuild.core.manifest.checks import runtime_mismatch
from vbuild.core.manifest.images import UNNAMED
from vbuild.core.manifest.source import Key
from vbuild.core.plan.target import Image, Target

_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
REPOSITORY = re.compile(rf"(?:[A-Za-z0-9.-]+(?::\d+)?/)?{_PART}(?:/{_PART})*", re.ASCII)
TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
_NAMES_CUDA = re.compile(r"\{cuda(_version)?\}")
# Sample values for the placeholders that are known only at build time. An empty CUDA, torch or GPU
# placeholder gets one too, because such a variant may never build an image.
_SAMPLES = {placeholders.VERSION: "1.0", placeholders.COMMIT: "0" * 40}
_IF_EMPTY = [name for name in placeholders.NAMES if name.startswith(("cuda", "torch", "gpu"))]


def base_image(target: Target, key: Key, pattern: str, digests: Mapping[str, str]) -> str:
    """Return an image's name with its placeholders filled in, and its digest if it is pinned."""
    image, source = target.expand(pattern) if "{" in pattern else pattern, target.variant.source
    if image != pattern or "{" in image:
        _check_filled_in(target, key, image, placeholders.NAMES)
        if not re.fullmatch(r"\w[\w./:@-]*\w", image) or re.search(r":[-.]", image):
            message = f'"{image}", for {target.name}, is not the name of an image'
            raise source.error(key, message, "Name the image in each variant.")
    digest = digests.get(image)
    return f"{image}@{digest}" if digest and "@" not in image else image


def _check_filled_in(target: Target, key: Key, text: str, known: tuple[str, ...]) -> None:
    if unknown := placeholders.PATTERN.search(text):
        hint = did_you_mean(unknown[1], known) or f"The placeholders are: {', '.join(known)}."
        raise target.variant.source.error(key, f"{unknown[0]} is not a placeholder", hint)


def _needs_cuda(target: Target, name: str) -> bool:
    """Whether the image's base has a CUDA placeholder, although the target has no CUDA."""
    pattern = target.variant.images[name].runtime_image
    return not target.variant.cuda and bool(_NAMES_CUDA.search(pattern or ""))


def runtime_image(target: Target, digests: Mapping[str, str], name: str = UNNAMED) -> str | None:
    """Return an image's base. `target.runtime_image` must still be the unexpanded pattern."""
    variant = target.variant
    if not (pattern := variant.images[name].runtime_image) or _needs_cuda(target, name):
        own = target.runtime_image
        return own and base_image(target, variant.key_of("runtime_image"), own, digests)
    base = base_image(target, variant.image_key(name, "runtime_image"), pattern, digests)
    if problem := runtime_mismatch(base, variant.release):
        hint = 'Write {cuda_version} in its name, or limit the image with "targets".'
        raise variant.image_error(name, "runtime_image", problem, hint)
    return base


def images_of(target: Target, digests: Mapping[str, str]) -> Iterator[Image]:
    variant = target.variant
    names = [
        name
        for name, image in variant.images.items()
        if name != UNNAMED and not _needs_cuda(target, name)
        if any(map(target.matches, image.targets or ["*"]))
    ]
    has_plain = not variant.package or variant.package_states("image")
    if (len(variant.images) == 1 and has_plain) or not (names or target.makes_wheel):
        names = [UNNAMED]
    owners: dict[str, str] = {}
    for name in names:
        image = Image(name, runtime_image(target, digests, name), variant.images[name])
        for tag in _checked_names(target, image):
            if owners.setdefault(tag, name) != name:
                message = f'the images "{owners[tag]}" and "{name}" would have the same tag'
                raise variant.image_error(name, "tags", message, "Give each tags of its own.")
        yield image


def _checked_names(target: Target, image: Image) -> Iterator[str]:
    variant = target.variant
    text = f"{image.settings.repository} {image.settings.tags}"
    empty = {
        name: "0"
        for name in _IF_EMPTY
        if f"{{{name}}}" in text and not target.expand(f"{{{name}}}")
    }
    repository = target.expand(image.settings.repository or "a", **empty)
    if not REPOSITORY.fullmatch(repository):
        key = variant.image_key(image.name, "repository")
        _check_filled_in(target, key, repository, placeholders.NAMES)
        hint = 'Write it as HOST/NAME, with NAME in lower case. Tags go in "tags".'
        raise variant.source.error(key, f'"{repository}" is not a repository', hint)
    for pattern in image.settings.tags:
        if not TAG.fullmatch(tag := target.expand(pattern, **_SAMPLES, **empty)):
            key = variant.image_key(image.name, "tags")
            _check_filled_in(target, key, tag, (*placeholders.NAMES, *_SAMPLES))
            raise variant.source.error(
                key,
                f'"{pattern}" cannot be a tag' + (f': it gives "{tag}"' if tag != pattern else ""),
                "A tag has up to 128 letters, digits, _, . and -, and cannot start with . or -.",
            )
        yield f"{repository}:{tag}"
