"""Every target of a manifest, with the catalog's values for what it leaves out."""

import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import TypeVar

from vbuild.core.manifest import Manifest, catalog, values
from vbuild.core.manifest.checks import for_arch
from vbuild.core.manifest.variants import Variant, pythons_of
from vbuild.core.plan.images import base_image, images_of, runtime_image
from vbuild.core.plan.target import Target

MAX_TARGETS = 2000
T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def all_targets(manifest: Manifest, *, pinned: bool = True) -> list[Target]:
    """Every target that is not excluded, with the oldest Python of each family first."""
    document = manifest.document
    if (count := sum(len(variant.settings.python) for variant in manifest.variants)) > MAX_TARGETS:
        raise manifest.source.error(
            (), f"{count} targets are over the limit of {MAX_TARGETS}", "Name fewer versions."
        )
    targets = [
        _target(variant, python, document.digests if pinned else {})
        for variant in manifest.variants
        for python in sorted(pythons_of(variant, document), key=_python_order)
    ]
    hint = "Name a variant or a glob, as `vbuild list --all` shows them."
    for name in document.packages.keys() - {target.package for target in targets}:
        # With --file, every variant has a Dockerfile.
        if document.packages[name].targets or document.dockerfile:
            raise manifest.source.error(
                ("packages", name, "targets"),
                "matches no target",
                f'{hint} A variant with a "dockerfile" has only the packages that name it here.',
            )
    for variant in manifest.variants:
        for name, image in variant.images.items():
            for glob in image.targets:
                if not manifest.profile and not any(target.matches(glob) for target in targets):
                    raise variant.image_error(name, "targets", f'"{glob}" matches no target', hint)
    targets = [t for t in targets if not any(map(t.matches, document.exclude))]
    if not targets:
        raise manifest.source.error(("exclude",), "leaves no target", "Narrow its patterns.")
    groups = by_group(targets)
    return [t if t.package else replace(t, beside=_packages(groups[t.group])) for t in targets]


def _packages(targets: list[Target]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(target.package for target in targets if target.package))


def _python_order(python: str) -> tuple[bool, int]:
    return python.endswith("t"), int(python[2:].removesuffix("t"))


def _target(variant: Variant, python: str, digests: dict[str, str]) -> Target:
    settings, version, arch = variant.settings, variant.cuda, variant.arch
    builder, runtime = for_arch(settings.builder_image, arch), settings.runtime_image
    gpus = for_arch(settings.gpu_archs, arch) or ()
    if version is None:
        builder = builder or catalog.cpu_builder_image(settings.manylinux, arch)
        runtime, gpus = runtime or catalog.CPU_RUNTIME_IMAGE, ()
    elif known := catalog.CUDA.get(values.release_of(version)):
        version = known.full_version(version)
        builder = builder or known.builder_image(arch)
        runtime = runtime or known.runtime_image(version)
        gpus = gpus or known.default_gpu_archs(arch)
    else:
        gpus = gpus or _nearest_release(version).default_gpu_archs(arch)
    assert builder, "the manifest's checks require one"

    target = Target(variant, python, arch, version, gpus, builder, runtime)
    target = replace(
        target,
        builder_image=base_image(target, variant.key_of("builder_image"), builder, digests),
        runtime_image=runtime_image(target, digests),
    )
    if not re.fullmatch(r"([a-z0-9]+(\.[a-z0-9]+)*)?", target.label):
        raise variant.error(
            "wheel.label",
            f'"{target.label}", for {target.name}, is not a local version',
            "Use letters and digits, joined by dots.",
        )
    return replace(target, images=tuple(images_of(target, digests)))


def _nearest_release(version: str) -> catalog.CudaRelease:
    older = [known for release, known in catalog.CUDA.items() if release < version]
    return older[-1] if older else next(iter(catalog.CUDA.values()))


def rendered_targets(targets: Iterable[Target]) -> list[Target]:
    """Return the targets that use a rendered Dockerfile rather than the project's own."""
    return [target for target in targets if not target.settings.dockerfile]


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def by_group(targets: Iterable[Target]) -> dict[str, list[Target]]:
    """Return the targets of each variant and CPU architecture. Only they can serve each other."""
    return grouped(targets, lambda target: target.group)


def wheel_maker(target: Target, targets: Iterable[Target]) -> Target:
    """Return the target that compiles this one's wheel, which differs only with `wheel.abi`."""
    if not target.abi:
        return target
    return next(t for t in targets if t.family == target.family and t.label == target.label)


def check_distinct_wheels(targets: Iterable[Target]) -> None:
    writers: dict[tuple[str, ...], Target] = {}
    for target in targets:
        # An unlabelled package's wheel may be the same in every variant. The build checks that.
        if not target.label and target.variant.package_states("wheel", "label"):
            continue
        tags = target.abi or target.python, target.settings.manylinux, target.arch
        other = writers.setdefault((target.variant.prefix, target.label, *tags), target)
        if other.family != target.family:
            raise target.variant.error(
                "wheel.label",
                f"{other.name} and {target.name} would write the same file",
                "Give the variants different labels: at most one can go without.",
            )
