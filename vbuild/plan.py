"""From a manifest and a selection to targets. Nothing here touches a file or Docker."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from vbuild.errors import InputError, did_you_mean
from vbuild.manifest import Manifest, catalog, placeholders, values
from vbuild.manifest.checks import for_arch
from vbuild.manifest.models import Settings
from vbuild.manifest.variants import Variant
from vbuild.protocol import gpu

MAX_TARGETS = 2000


@dataclass(frozen=True)
class Target:
    variant: Variant
    python: str
    arch: str
    cuda_version: str | None
    gpu_archs: tuple[str, ...]
    builder_image: str
    runtime_image: str | None

    @property
    def name(self) -> str:
        return f"{self.variant.name}-{self.python_tag}-{self.arch}"

    @property
    def settings(self) -> Settings:
        return self.variant.settings

    @property
    def python_tag(self) -> str:
        return "cp" + self.python.replace(".", "")

    @property
    def platform(self) -> str:
        return f"linux/{values.DOCKER_ARCHS[self.arch]}"

    @property
    def family(self) -> str:
        """Shared by the targets that differ only in Python, and so share compiler caches."""
        return f"{self.variant.name}-{self.arch}"

    @property
    def makes_wheel(self) -> bool:
        """A Dockerfile of the project's own may make only an image."""
        return bool(self.settings.wheel_dir or not self.settings.dockerfile)

    @property
    def free_threaded(self) -> bool:
        return self.python.endswith("t")

    @property
    def abi(self) -> str | None:
        """That of a wheel which serves several Pythons, where the manifest promises one."""
        abi = self.settings.wheel.abi
        return None if abi == "abi3" and self.free_threaded else abi

    @property
    def label(self) -> str:
        label = self.settings.wheel.label
        if isinstance(label, bool):
            return self.variant.name.replace("-", ".") if label else ""
        return re.sub("[-_]", ".", self.expand(label).removeprefix("+").lower())

    def as_json(self, mirror: str | None) -> dict[str, object]:
        return {
            "name": self.name,
            "variant": self.variant.name,
            "cuda": self.variant.release,
            "torch": self.variant.torch,
            "python": self.python,
            "arch": self.arch,
            "gpu_archs": self.gpu_archs,
            "label": self.label,
            "builder_image": mirrored(self.builder_image, mirror),
            "runtime_image": self.runtime_image and mirrored(self.runtime_image, mirror),
        }

    def expand(self, text: str, **more: str) -> str:
        """Replace the known names in braces. All else, `${cuda}` too, stays as it is."""
        gpus = [gpu.GpuArch.parse(name) for name in self.gpu_archs]
        names = {
            "variant": self.variant.name,
            "cuda": self.variant.release or "",
            "cuda_version": self.cuda_version or "",
            "cuda_tag": self.variant.toolchain,
            "torch": self.variant.torch or "",
            "python": self.python,
            "python_tag": self.python_tag,
            "arch": self.arch,
            "gpu_archs": " ".join(self.gpu_archs),
            "gpu_archs_cmake": gpu.for_cmake(gpus),
            "gpu_archs_nvcc": gpu.for_nvcc(gpus),
            "gpu_archs_numbers": gpu.as_numbers(gpus),
            **more,
        }
        return placeholders.PATTERN.sub(lambda match: names.get(match[1], match[0]), text)


@dataclass(frozen=True)
class Selection:
    names: Sequence[str] = ()
    cuda: Sequence[str] = ()
    cpu: bool = False
    all: bool = False
    python: Sequence[str] = ()
    torch: Sequence[str] = ()
    arch: Sequence[str] = ()

    @property
    def names_a_variant(self) -> bool:
        return bool(self.names or self.cuda or self.cpu)


def mirrored(image: str, mirror: str | None) -> str:
    return f"{mirror.rstrip('/')}/{image}" if mirror else image


def all_targets(manifest: Manifest, *, pinned: bool = True) -> list[Target]:
    """Every target that is not excluded, with the oldest Python of each family first."""
    count = sum(len(v.settings.python) * len(v.settings.cpu_archs) for v in manifest.variants)
    if count > MAX_TARGETS:
        raise manifest.source.error(
            (), f"{count} targets are over the limit of {MAX_TARGETS}", "Name fewer versions."
        )
    targets = [
        _target(variant, python, arch, manifest.document.digests if pinned else {})
        for variant in manifest.variants
        for arch in variant.settings.cpu_archs
        for python in sorted(variant.settings.python, key=_python_order)
    ]
    globs = manifest.document.exclude
    targets = [t for t in targets if not any(_matches(t, glob) for glob in globs)]
    if not targets:
        raise manifest.source.error(("exclude",), "leaves no target", "Narrow its patterns.")
    return targets


def _matches(target: Target, glob: str) -> bool:
    return fnmatchcase(target.name, glob) or target.variant.name == glob


def _python_order(python: str) -> tuple[bool, int]:
    return python.endswith("t"), int(python[2:].removesuffix("t"))


def _target(variant: Variant, python: str, arch: str, digests: dict[str, str]) -> Target:
    settings, version = variant.settings, variant.cuda
    builder, runtime = for_arch(settings.builder_image, arch), settings.runtime_image
    gpus = for_arch(settings.gpu_archs, arch) or ()
    if version is None:
        builder = builder or catalog.cpu_builder_image(settings.manylinux, arch)
        runtime, gpus = runtime or catalog.CPU_RUNTIME_IMAGE, ()
    elif known := catalog.CUDA.get(values.release_of(version)):
        version = known.version if version == known.release else version
        builder = builder or known.builder_image(arch)
        runtime = runtime or known.runtime_image(version)
        gpus = gpus or known.default_gpu_archs(arch)
    else:
        gpus = gpus or _nearest_release(version).default_gpu_archs(arch)
    assert builder, "the manifest's checks require one"

    target = Target(variant, python, arch, version, gpus, builder, runtime)
    target = replace(
        target,
        builder_image=_image(target, "builder_image", builder, digests),
        runtime_image=runtime and _image(target, "runtime_image", runtime, digests),
    )
    if not re.fullmatch(r"([a-z0-9]+(\.[a-z0-9]+)*)?", target.label):
        raise variant.error(
            "wheel.label",
            f'"{target.label}", for {target.name}, is not a local version',
            "Use letters and digits, joined by dots.",
        )
    return target


def _image(target: Target, key: str, pattern: str, digests: dict[str, str]) -> str:
    image = target.expand(pattern) if "{" in pattern else pattern
    if image != pattern or "{" in image:
        if unknown := placeholders.PATTERN.search(image):
            hint = did_you_mean(unknown[1], placeholders.NAMES) or "See docs/manifest.md."
            raise target.variant.error(key, f"{unknown[0]} is not a placeholder", hint)
        if not re.fullmatch(r"\w[\w./:@-]*\w", image) or re.search(r":[-.]", image):
            message = f'"{image}", for {target.name}, is not the name of an image'
            raise target.variant.error(key, message, "Name the image in each variant.")
    digest = digests.get(image)
    return f"{image}@{digest}" if digest and "@" not in image else image


def _nearest_release(version: str) -> catalog.CudaRelease:
    older = [known for release, known in catalog.CUDA.items() if release < version]
    return older[-1] if older else next(iter(catalog.CUDA.values()))


def select(manifest: Manifest, selection: Selection) -> list[Target]:
    targets = all_targets(manifest)
    if manifest.profile:
        targets = _of_profile(manifest, targets, manifest.profile)
        selection = replace(selection, all=selection.all or not selection.names_a_variant)
    targets = _choose_variants(manifest, targets, selection)
    targets = _narrow(targets, "--python", selection.python, values.python_version, _python_of)
    targets = _narrow(targets, "--arch", selection.arch, values.cpu_arch, _arch_of)
    targets = _narrow(targets, "--torch", selection.torch, values.release_of, _torch_of)
    for target in targets:
        if error := manifest.flag_errors.get(target.variant.name):
            raise error
    return targets


def _of_profile(manifest: Manifest, targets: list[Target], profile: str) -> list[Target]:
    try:
        globs = manifest.document.profiles[profile].targets or ["*"]
        names = {target.name for glob in globs for target in _named(targets, glob)}
    except InputError as error:
        error.where = manifest.source.where(("profiles", profile, "targets"))
        raise
    return [target for target in targets if target.name in names]


def _python_of(target: Target) -> str:
    return target.python


def _arch_of(target: Target) -> str:
    return target.arch


def _torch_of(target: Target) -> str:
    return target.variant.torch or ""


def _cuda_of(target: Target) -> str:
    return target.variant.release or ""


def _cuda_release(text: str) -> str:
    return values.release_of(values.cuda_version(text))


def _narrow(
    targets: list[Target],
    flag: str,
    asked: Sequence[str],
    normal: Callable[[str], str],
    value_of: Callable[[Target], str],
) -> list[Target]:
    if not asked:
        return targets
    there = {value_of(t): normal(value_of(t)) for t in targets if value_of(t)}
    wanted = set()
    for text in asked:
        try:
            value = normal(text)
        except ValueError:
            value = None
        if value not in there.values():
            raise InputError(
                f"{flag} {text} matches no target",
                hint=f"There is: {', '.join(there) or 'none'}. `vbuild list --all` shows all.",
            )
        wanted.add(value)
    return [target for target in targets if there.get(value_of(target)) in wanted]


def _choose_variants(manifest: Manifest, targets: list[Target], asked: Selection) -> list[Target]:
    default = default_toolchain(manifest)
    chosen = [target for glob in asked.names for target in _named(targets, glob)]
    if asked.cuda:
        chosen += _narrow(targets, "--cuda", asked.cuda, _cuda_release, _cuda_of)
    if asked.cpu:
        cpu = [target for target in targets if not target.variant.cuda]
        if not cpu:
            raise InputError("--cpu matches no target", hint='Add "cpu": {} to the manifest.')
        chosen += cpu
    if asked.all:
        return targets
    names = {target.name for target in chosen}
    return [t for t in targets if (t.name in names if names else t.variant.toolchain == default)]


def _named(targets: list[Target], glob: str) -> list[Target]:
    found = [t for t in targets if _matches(t, glob)]
    if not found:
        hint = did_you_mean(glob, (target.name for target in targets))
        raise InputError(f'no target matches "{glob}"', hint=hint or "See `vbuild list --all`.")
    return found


def default_toolchain(manifest: Manifest) -> str:
    """The manifest's `default`, else the newest CUDA release, else CPU."""
    there = {t.variant.release or "cpu": t.variant.toolchain for t in all_targets(manifest)}
    named = manifest.document.default
    if named is None:
        return max(there.values(), key=lambda toolchain: (toolchain != "cpu", toolchain))
    try:
        return there[named if named == "cpu" else _cuda_release(named)]
    except (KeyError, ValueError):
        raise manifest.source.error(
            ("default",), f'"{named}" is not a variant', f"Use one of: {', '.join(there)}."
        ) from None


def rendered_targets(targets: Iterable[Target]) -> list[Target]:
    """Those that have no Dockerfile of the project's own."""
    return [target for target in targets if not target.settings.dockerfile]


def wheel_maker(target: Target, targets: Iterable[Target]) -> Target:
    """The target that compiles this one's wheel: itself, unless `wheel.abi` says they share."""
    if not target.abi:
        return target
    return next(t for t in targets if t.family == target.family and t.label == target.label)


def check_distinct_wheels(targets: Iterable[Target]) -> None:
    writers: dict[tuple[str, ...], Target] = {}
    for target in targets:
        file = (target.label, target.abi or target.python, target.settings.manylinux, target.arch)
        other = writers.setdefault(file, target)
        if other.family != target.family:
            raise target.variant.error(
                "wheel.label",
                f"{other.name} and {target.name} would write the same file",
                "Give the variants different labels: at most one can go without.",
            )
