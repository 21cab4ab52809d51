"""Check a variant against the catalog: reject what cannot work, and warn about the unknown."""

import json
import re
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import TypeVar

from vbuild.common.protocol.gpu import GpuArch
from vbuild.common.wheelcheck.policy import policy_names
from vbuild.core.manifest import catalog, placeholders
from vbuild.core.manifest.values import EVERY_ARCH
from vbuild.core.manifest.variants import Variant

T = TypeVar("T")

# Overriding one of these alone would give a wheel with a misleading name. Each maps to the manifest
# key to use instead.
TARGET_ARGUMENTS = {"PYTHON_VERSION": "python", "CUDA_VERSION": "cuda", "TORCH_VERSION": "torch"}
GPU_ARGUMENT = "TORCH_CUDA_ARCH_LIST"
_OF_CIBUILDWHEEL = re.compile(r"(?<!\$)\{(project|package)\}(?=/|\s|$)")
_CUDA_IN_IMAGE = re.compile(r"cuda[-_:]?([0-9]{2})[._]([0-9])")


def for_arch(values: dict[str, T], arch: str) -> T | None:
    return values.get(arch, values.get(EVERY_ARCH))


def cuda_of_image(image: str) -> str | None:
    """The CUDA release that an image's name announces."""
    found = _CUDA_IN_IMAGE.findall(image)
    return ".".join(found[-1]) if found else None


def runtime_mismatch(image: str, release: str | None) -> str | None:
    """Say why an image cannot run the code of a CUDA release, if its name shows that."""
    other = cuda_of_image(image)
    if other and release and other[:2] != release[:2]:
        return f"{image} holds CUDA {other}, which cannot run CUDA {release} code"
    return None


def check_variant(variant: Variant, exclude: Sequence[str]) -> Iterator[str]:
    """Yield warnings, and raise on the first error."""
    settings = variant.settings
    if not settings.python:
        raise variant.error("python", "no Python is named", 'Add "python": ["3.12"].')
    if settings.manylinux not in policy_names():
        known = ", ".join(policy_names())
        raise variant.error("manylinux", "there is no such policy", f"Use one of: {known}.")
    if settings.tools.ccache not in catalog.CCACHE_RELEASES:
        known = ", ".join(catalog.CCACHE_RELEASES)
        raise variant.error("tools.ccache", "no checksum is known for it", f"Use one of: {known}.")
    if settings.wheel.pin_torch and not variant.torch:
        raise variant.error("wheel.pin_torch", "no torch is named", 'Set "torch", or remove this.')
    needs_script = "setup.files", "has no effect without a script", 'Add "run" beside "files".'
    if settings.setup.files and not settings.setup.run:
        raise variant.error(*needs_script)
    for key in ("stage", "wheel_dir"):
        if getattr(settings, key) and not settings.dockerfile:
            raise variant.error(key, "is for a Dockerfile of your own", 'Name it in "dockerfile".')
    for name, key in {**TARGET_ARGUMENTS, GPU_ARGUMENT: "gpu_archs"}.items():
        if name in settings.build_args and not settings.dockerfile:
            raise variant.error(
                f"build_args.{name}",
                "is part of the target, and cannot be overridden",
                f'Use "{key}".',
            )
    if not variant.cuda and (*variant.key, "gpu_archs") in variant.source.spans:
        hint = 'Remove it, or add "cuda".' if variant.has_own_name else "Remove it."
        kind = "a variant without CUDA" if variant.has_own_name else "the CPU variant"
        raise variant.source.error((*variant.key, "gpu_archs"), f"{kind} has no GPUs", hint)
    if variant.package and settings.dockerfile and not settings.wheel_dir:
        hint = "Add the folder in which its Dockerfile leaves the wheel."
        raise variant.error("wheel_dir", "is missing", hint)
    for name, image in variant.images.items():
        if image.setup.files and not image.setup.run:
            raise variant.image_error(name, *needs_script)
    _check_builder_arch(variant)
    if variant.release:
        _check_cuda(variant, variant.release)
    yield from _warnings(variant, exclude)


def _check_builder_arch(variant: Variant) -> None:
    arch = variant.arch
    image = for_arch(variant.settings.builder_image, arch) or ""
    x86_only = "x86_64" in image or "pytorch/manylinux2_28-builder" in image
    if x86_only if arch == "aarch64" else "aarch64" in image:
        raise variant.error(
            "builder_image",
            f"{image} is not an image for {arch}",
            'Name one per architecture: {"x86_64": ..., "aarch64": ...}.',
        )


def _check_cuda(variant: Variant, release: str) -> None:
    settings, arch, known = variant.settings, variant.arch, catalog.CUDA.get(release)
    image = for_arch(settings.builder_image, arch) or (known and known.builder_image(arch))
    if not image:
        raise variant.error(
            "builder_image",
            f"the catalog has no builder for CUDA {release} on {arch}",
            f'Name one in "builder_image". The catalog has CUDA {catalog.with_builders()}.',
        )
    hint = f"Name a CUDA {release} image in the variant, or remove the setting."
    if (other := cuda_of_image(image)) not in (None, release):
        message = f"{image} holds CUDA {other}, but the variant is CUDA {release}"
        raise variant.error("builder_image", message, hint)
    if problem := runtime_mismatch(settings.runtime_image or "", release):
        raise variant.error("runtime_image", problem, hint)
    for gpu in for_arch(settings.gpu_archs, arch) or ():
        if known and not known.compiles_for(GpuArch.parse(gpu)):
            suffixes = " and ".join(known.suffixes)
            raise variant.error(
                "gpu_archs",
                f"nvcc {release} cannot compile for {gpu}",
                f"It accepts {known.accepts}, with {suffixes} on the GPUs that have them.",
            )


def _warnings(variant: Variant, exclude: Sequence[str]) -> Iterator[str]:
    settings, release = variant.settings, variant.release
    for python in settings.python:
        if python not in catalog.PYTHONS and not settings.builder_image:
            yield variant.warning("python", f"current builder images may lack Python {python}")
    if release and release not in catalog.CUDA:
        yield (
            f"{variant.source.where(variant.key)}: the catalog has not heard of CUDA {release}, "
            "so its GPU architectures and GCC version go unchecked"
        )
    if variant.torch and variant.has_own_name and not (release or settings.dockerfile):
        own_builder = (*variant.key, "builder_image") in variant.source.spans
        if own_builder and not settings.torch_index_url:
            message = f'{variant.name} builds on torch for the CPU, unless "torch_index_url" is set'
            yield variant.warning("builder_image", message)
    for name, image in variant.images.items():
        if len(image.entrypoint) == 1 and " " in image.entrypoint[0]:
            where = variant.source.where(variant.image_key(name, "entrypoint"))
            words = json.dumps(image.entrypoint[0].split())
            yield f"{where}: this is taken as one program's name. Did you mean {words}?"
    for key in ("before_build", "test.command", "test.gpu_command"):
        if found := _OF_CIBUILDWHEEL.search(attrgetter(key)(settings) or ""):
            message = f"only cibuildwheel replaces {found[0]}. Here, write a relative path"
            yield variant.warning(key, message)
    yield from placeholders.near_misses(variant)
    if variant.torch and not settings.torch_index_url:
        yield from _missing_torch(variant, variant.torch, exclude)


def _missing_torch(variant: Variant, torch: str, exclude: Sequence[str]) -> Iterator[str]:
    """Warn about targets for which PyTorch has published no build, according to the catalog."""
    known, release = catalog.torch_release(torch), variant.release
    arch = variant.arch
    for python in variant.settings.python:
        if any(variant.matches(python, glob) for glob in exclude):
            continue
        if release and release not in (known.cuda_releases(arch) if known else ()):
            where = f" on {arch}" if known and release in known.cuda_releases("x86_64") else ""
            message = f"the catalog has not heard of torch {torch} for CUDA {release}{where}"
            yield variant.warning("torch", message)
        elif known and python not in known.pythons(arch):
            yield variant.warning(
                "python",
                f"{variant.target_name(python)} cannot be built: torch {torch} has wheels for "
                f'Python {", ".join(known.pythons(arch))}. Add the target to "exclude"',
            )
