"""A variant's images, each merged over the one that it starts from."""

from collections.abc import Callable
from itertools import pairwise

from vbuild.core.errors import InputError, did_you_mean
from vbuild.core.manifest.merging import Data, merge
from vbuild.core.manifest.models import NamedImage

# The name of the image that "image" describes.
UNNAMED = ""


def merged_images(
    settings: Data, error: Callable[[str, str, str], InputError]
) -> dict[str, NamedImage]:
    """Return the merged images by name. `error` takes a setting, a message and a hint."""
    named: Data = settings.get("images", {})
    done: Data = {UNNAMED: settings.get("image", {})}
    for name in named:
        if "." in name and name.replace(".", "_") in named:
            raise error(
                "images",
                f"{name} collides with another name, as bake writes . as _",
                "Rename one of them.",
            )
        chain = [name]
        while chain[-1] not in done:
            parent = named[chain[-1]].get("from") or UNNAMED
            if parent in chain:
                circle = " \u2192 ".join([*chain, parent])
                hint = 'Remove one "from".'
                raise error(f"images.{chain[-1]}.from", f"goes in a circle: {circle}", hint)
            if parent != UNNAMED and parent not in named:
                hint = did_you_mean(parent, named) or 'For another base, set "runtime_image".'
                raise error(f"images.{chain[-1]}.from", f'there is no image "{parent}"', hint)
            chain.append(parent)
        for own, parent in reversed(list(pairwise(chain))):
            done[own] = _over(done[parent], own, named[own])
    return {name: NamedImage.model_validate(done[name]) for name in (UNNAMED, *named)}


def _over(parent: Data, name: str, own: Data) -> Data:
    """Merge an image over its parent.

    If it sets neither tags nor a repository, its name is appended to the parent's tags.
    """
    merged = merge(parent, {"from": None}, own)
    if not own.keys() & {"tags", "repository"}:
        merged["tags"] = [f"{tag}-{name}" for tag in NamedImage.model_validate(parent).tags]
    return merged
