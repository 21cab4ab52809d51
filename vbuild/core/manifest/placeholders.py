"""The names in braces that a manifest's values may hold. `Target.expand` fills them in."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from operator import attrgetter
from typing import Any

from vbuild.core.manifest.variants import Variant

NAMES = (
    *("variant", "cuda", "cuda_version", "cuda_tag", "torch", "python", "python_tag", "arch"),
    *("gpu_archs", "gpu_archs_cmake", "gpu_archs_nvcc", "gpu_archs_numbers"),
)
# `${name}` belongs to a shell or to CMake.
PATTERN = re.compile(r"(?<!\$)\{(\w+)\}")
_LOOKALIKE = re.compile(r"(?<!\$)\{([\w -]+)\}")
# These are known only when a build runs.
VERSION, COMMIT = "version", "commit"
# The settings that may hold placeholders. Shell scripts may not: braces mean something there.
_SETTINGS = (
    *("env", "build_args", "config_settings", "wheel.label"),
    *("index_url", "extra_index_urls", "torch_index_url"),
    *("system_packages", "build_requires", "test.requires"),
)
# The image settings that may hold placeholders, with the extra names that each accepts.
_IMAGE_SETTINGS = {
    "tags": (VERSION, COMMIT),
    "labels": (VERSION, COMMIT),
    "env": (COMMIT,),
    "build_args": (COMMIT,),
    "system_packages": (),
    "requires": (),
}


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, tuple | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


def near_misses(variant: Variant) -> Iterator[str]:
    """A warning for each unknown name that is close to a known one."""
    for key in _SETTINGS:
        for message in _near_misses(attrgetter(key)(variant.settings), ()):
            yield variant.warning(key, message)
    for name, image in variant.images.items():
        for key, more in _IMAGE_SETTINGS.items():
            for message in _near_misses(getattr(image, key), more):
                yield f"{variant.source.where(variant.image_key(name, key))}: {message}"


def _near_misses(value: Any, more: tuple[str, ...]) -> Iterator[str]:
    known = (*NAMES, *more)
    for name in (name for text in _texts(value) for name in _LOOKALIKE.findall(text)):
        if name in known:
            continue
        if name == COMMIT:
            yield "{commit} stays as it is here: only an image's settings can hold it"
        elif close := get_close_matches(name.strip().lower(), known, 1, 0.8):
            stays = f"{{{name}}} is not a placeholder, so it stays as it is."
            yield f"{stays} Did you mean {{{close[0]}}}?"
