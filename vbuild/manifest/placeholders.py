"""The names in braces that a manifest's values may hold. `Target.expand` fills them in."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from operator import attrgetter
from typing import Any

from vbuild.manifest.variants import Variant

NAMES = (
    *("variant", "cuda", "cuda_version", "cuda_tag", "torch", "python", "python_tag", "arch"),
    *("gpu_archs", "gpu_archs_cmake", "gpu_archs_nvcc", "gpu_archs_numbers"),
)
# `${name}` belongs to a shell or to CMake.
PATTERN = re.compile(r"(?<!\$)\{(\w+)\}")
_LOOKALIKE = re.compile(r"(?<!\$)\{([\w -]+)\}")
# Shell text is not among them: braces have a meaning of their own there.
_SETTINGS = (
    *("env", "build_args", "config_settings", "wheel.label", "image.env", "image.tags"),
    *("index_url", "extra_index_urls", "torch_index_url"),
    *("system_packages", "build_requires", "test.requires"),
    *("image.system_packages", "image.requires"),
)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, tuple | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


def near_misses(variant: Variant) -> Iterator[str]:
    """A warning for each unknown name that is close to a known one."""
    for key in _SETTINGS:
        known = (*NAMES, "version") if key == "image.tags" else NAMES
        for text in _texts(attrgetter(key)(variant.settings)):
            for name in _LOOKALIKE.findall(text):
                if name not in known and (
                    close := get_close_matches(name.strip().lower(), known, 1, 0.8)
                ):
                    message = (
                        f"{{{name}}} is not a placeholder, so it stays as it is. "
                        f"Did you mean {{{close[0]}}}?"
                    )
                    yield variant.warning(key, message)
