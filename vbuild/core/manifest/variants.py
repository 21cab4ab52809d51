"""A manifest's variants: each entry merged over the top level, and then expanded.

There is one Variant for each combination of torch version, CPU architecture and package.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from vbuild.core.errors import InputError
from vbuild.core.manifest.images import UNNAMED, merged_images
from vbuild.core.manifest.merging import Data, inherited_by_packages, merge, settings_in
from vbuild.core.manifest.models import Document, NamedImage, Settings
from vbuild.core.manifest.source import Key, Source
from vbuild.core.manifest.values import cuda_version, release_of

# Groups in the bake file, and steps in Buildkite's pipeline, have these names already.
_RESERVED = ("all", "default", "images", "check", "publish", "join")


@dataclass(frozen=True)
class Variant:
    name: str
    """A name such as `cu129`, `cu128-torch2.9` or `avx512`. All its packages share it."""
    toolchain: str
    """`cu129` or `cpu`."""
    cuda: str | None
    """As the manifest gives it: `12.9` or `12.9.1`."""
    torch: str | None
    arch: str
    settings: Settings
    images: Mapping[str, NamedImage]
    """The images, each merged over its parent. The one from "image" is named UNNAMED."""
    source: Source
    key: Key
    profile: Key = ()
    package: str | None = None
    """Its key under "packages". None for the main package."""
    main_has_dockerfile: bool = False

    @property
    def has_own_name(self) -> bool:
        return self.key[0] == "variants"

    @property
    def stem(self) -> str:
        """The name without its `-torchX.Y` suffix."""
        return str(self.key[1]) if self.has_own_name else self.toolchain

    @property
    def prefix(self) -> str:
        """What the names of its targets and caches start with."""
        return f"{self.package}-" if self.package else ""

    @property
    def release(self) -> str | None:
        return release_of(self.cuda) if self.cuda else None

    def target_name(self, python: str) -> str:
        return f"{self.prefix}{self.name}-cp{python.replace('.', '')}-{self.arch}"

    def matches(self, python: str, glob: str) -> bool:
        """Whether a glob matches the target for this Python, or the main package's equivalent."""
        # Match without the package's prefix: `cu*` must not match the CPU target of `cuda-ops`.
        name = self.target_name(python).removeprefix(self.prefix)
        return any(
            fnmatchcase(name, own) or own in (self.name, self.stem)
            for own in {glob, glob.removeprefix(self.prefix)}
        )

    def package_states(self, *setting: str) -> bool:
        """Whether a setting is written in the package's own entry."""
        return ("packages", self.package, *setting) in self.source.spans

    def key_of(self, *setting: str) -> Key:
        """Where a setting is written: the package, the profile, this variant or the top level."""
        own: Key = ("packages", self.package) if self.package else self.key
        levels = [*([own] if self.package else []), self.profile or self.key, self.key, ()]
        keys = ((*level, *setting) for level in levels)
        return next((key for key in keys if key in self.source.spans), (*own, *setting))

    def error(self, setting: str, message: str, hint: str) -> InputError:
        return self.source.error(self.key_of(*setting.split(".")), message, hint)

    def warning(self, setting: str, message: str) -> str:
        return f"{self.source.where(self.key_of(*setting.split('.')))}: {message}"

    def image_key(self, image: str, *setting: str) -> Key:
        """Return where an image's setting is written, which may be in one of its parents."""
        while image != UNNAMED:
            if (key := self.key_of("images", image, *setting)) in self.source.spans:
                return key
            image = self.images[image].parent or UNNAMED
        return self.key_of("image", *setting)

    def image_error(self, image: str, setting: str, message: str, hint: str) -> InputError:
        return self.source.error(self.image_key(image, *setting.split(".")), message, hint)


def read_variants(
    source: Source,
    document: Document,
    by_arch: Mapping[str, Data],
    profile: str | None,
    flags: Data,
    *,
    has_main: bool,
) -> tuple[Variant, ...]:
    """Return the variants: CUDA releases, oldest first, then CPU, then the named ones.

    Each is followed by its packages. `by_arch` is the manifest's data for each CPU architecture. A
    profile overrides a variant's settings, a package overrides both, and `flags` override all.
    """
    variants: list[Variant] = []
    # Without a main package, the settings that would describe it are meant for the others.
    inherit = inherited_by_packages if has_main else dict
    chosen: Key = ("profiles", profile) if profile else ()
    for key, cuda in _entries(source, document):
        merged = {
            arch: merge(*(settings_in(_at(data, level)) for level in ((), key, chosen or key)))
            for arch, data in by_arch.items()
        }
        mains = [
            main
            for arch, data in merged.items()
            for main in _spread(source, key, cuda, chosen, arch, merge(data, flags))
        ]
        for name in dict.fromkeys(main.name for main in mains):
            own = {main.arch: main for main in mains if main.name == name}
            variants += _on_own_archs(own) if has_main else []
            for package in document.packages:
                entries = {arch: by_arch[arch]["packages"][package] for arch in own}
                variants += _on_own_archs(
                    {
                        a: _package(own[a], package, merged[a], entries[a], flags, inherit)
                        for a in own
                    }
                )
    _check_distinct(variants)
    return tuple(variants)


def pythons_of(variant: Variant, document: Document) -> list[str]:
    """Return the Python versions for which a variant has a target, before "exclude" applies."""
    if not variant.package:
        return list(variant.settings.python)
    globs = document.packages[variant.package].targets
    if not globs:
        # A Dockerfile of the project's own may be for an accelerator that the package lacks.
        return [] if variant.main_has_dockerfile else list(variant.settings.python)
    return [p for p in variant.settings.python if any(variant.matches(p, glob) for glob in globs)]


def _at(data: Data, key: Key) -> Data:
    for part in key:
        data = data[str(part)]
    return data


def _entries(source: Source, document: Document) -> list[tuple[Key, str | None]]:
    """Return the key and the CUDA version of each variant entry."""
    written = sorted(source.data.get("cuda", {}), key=cuda_version)
    entries: list[tuple[Key, str | None]] = [(("cuda", n), cuda_version(n)) for n in written]
    entries += [(("cpu",), None)] if document.cpu is not None else []
    for name, entry in document.variants.items():
        _check_name(source, name, _toolchain(entry.cuda))
        entries.append((("variants", name), entry.cuda))
    if not entries:
        raise source.error((), "names no variant", 'Add "cuda": {"12.9": {}}, or "cpu": {}.')
    return entries


def _toolchain(cuda: str | None) -> str:
    return "cu" + release_of(cuda).replace(".", "") if cuda else "cpu"


def _check_name(source: Source, name: str, toolchain: str) -> None:
    if name in _RESERVED:
        raise source.error(("variants", name), "is a name that vbuild uses", "Choose another.")
    for word in re.split("[._-]", name.lower()):
        if re.fullmatch(r"cu\d{3}|cpu", word) and word != toolchain:
            raise source.error(
                ("variants", name),
                f"its wheels would be labelled {word}, but are built for {toolchain}",
                'Correct the name, or "cuda" in the variant.',
            )


def _spread(
    source: Source, key: Key, cuda: str | None, profile: Key, arch: str, merged: Data
) -> Iterator[Variant]:
    settings, toolchain = Settings.model_validate(merged), _toolchain(cuda)
    bare = Variant("", toolchain, cuda, None, arch, settings, {}, source, key, profile)
    bare = replace(bare, images=merged_images(merged, bare.error))
    names: dict[str, str | None] = {}
    for torch in settings.torch or [None]:
        in_name = torch and isinstance(merged.get("torch"), list)
        name = f"{bare.stem}-torch{release_of(torch or '')}" if in_name else bare.stem
        if name in names:
            message = f"{names[name]} and {torch} would both be the variant {name}"
            raise bare.error("torch", message, "Keep one version of each torch series.")
        names[name] = torch
        yield replace(bare, name=name, torch=torch)


def _on_own_archs(by_arch: Mapping[str, Variant]) -> list[Variant]:
    archs = next(iter(by_arch.values())).settings.cpu_archs
    return [by_arch[arch] for arch in archs if arch in by_arch]


def _package(
    main: Variant,
    package: str,
    merged: Data,
    entry: Data,
    flags: Data,
    inherit: Callable[[Data], Data],
) -> Variant:
    inherited = inherit({**merged, "torch": main.torch})
    own = merge(inherited, settings_in(entry), inherited_by_packages(flags))
    settings = Settings.model_validate(own)
    torch, *more = settings.torch or [None]
    variant = replace(main, package=package, settings=settings, torch=torch)
    variant = replace(variant, main_has_dockerfile=bool(main.settings.dockerfile))
    if more or (main.name != main.stem and torch not in (None, main.torch)):
        hint = "Remove it. Or write null, for a package that does not build on torch."
        raise variant.error("torch", "only a variant can have a list of torch versions", hint)
    return replace(variant, images=merged_images(own, variant.error))


def _check_distinct(variants: list[Variant]) -> None:
    first: dict[str, Variant] = {}
    for variant in variants:
        twin = first.setdefault(variant.prefix + variant.name, variant)
        if (twin.key, twin.package) == (variant.key, variant.package):
            continue
        if twin.key[0] == variant.key[0] == "cuda":
            message, hint = f'is the same CUDA release as "{twin.key[-1]}"', "Keep one of them."
        else:
            message = f"{variant.prefix}{variant.name} would be the name of two variants"
            hint = "Choose another name."
        raise variant.source.error(variant.key, message, hint)
