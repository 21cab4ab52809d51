"""A manifest's variants: each entry merged over the top level, with a torch list spread out."""

from dataclasses import dataclass, replace
from typing import Any

from vbuild.errors import InputError
from vbuild.manifest.models import Settings
from vbuild.manifest.source import Key, Source
from vbuild.manifest.values import cuda_version, release_of


@dataclass(frozen=True)
class Variant:
    toolchain: str
    """`cu129` or `cpu`."""
    cuda: str | None
    """As the manifest gives it: `12.9` or `12.9.1`."""
    torch: str | None
    torch_in_name: bool
    settings: Settings
    source: Source
    key: Key
    profile: Key = ()

    @property
    def name(self) -> str:
        if self.torch and self.torch_in_name:
            return f"{self.toolchain}-torch{release_of(self.torch)}"
        return self.toolchain

    @property
    def release(self) -> str | None:
        return release_of(self.cuda) if self.cuda else None

    def key_of(self, *setting: str) -> Key:
        """Where a setting is written: in the profile, in this variant, or at the top level."""
        own = (*self.key, *setting)
        if self.profile and (*self.profile, *setting) in self.source.spans:
            return (*self.profile, *setting)
        return setting if own not in self.source.spans and setting in self.source.spans else own

    def error(self, setting: str, message: str, hint: str) -> InputError:
        return self.source.error(self.key_of(*setting.split(".")), message, hint)

    def warning(self, setting: str, message: str) -> str:
        return f"{self.source.where(self.key_of(*setting.split('.')))}: {message}"


def merge(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Objects merge by key; lists and scalars replace."""
    merged = dict(base)
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both else value
    return merged


def read_variants(
    source: Source, profile: str | None, flags: dict[str, Any]
) -> tuple[Variant, ...]:
    """The variants of a valid manifest: CUDA releases from the oldest, then CPU.

    A profile wins over a variant's own settings, and `flags` win over that.
    """
    data = source.data
    over = merge(data["profiles"][profile] if profile else {}, flags)
    over = {key: value for key, value in over.items() if key not in ("targets", "publish")}
    shared = {key: value for key, value in data.items() if key in Settings.model_fields}
    entries: list[tuple[Key, str | None, dict[str, Any]]] = [
        (("cuda", name), cuda_version(name), data["cuda"][name])
        for name in sorted(data.get("cuda", {}), key=cuda_version)
    ]
    if data.get("cpu") is not None:
        entries.append((("cpu",), None, data["cpu"]))
    if not entries:
        raise source.error((), "names no variant", 'Add "cuda": {"12.9": {}}, or "cpu": {}.')
    variants: dict[str, Variant] = {}
    for key, cuda, entry in entries:
        for variant in _spread(source, key, cuda, merge(merge(shared, entry), over)):
            variant = replace(variant, profile=("profiles", profile) if profile else ())
            _check_distinct(variant, variants.get(variant.name))
            variants[variant.name] = variant
    return tuple(variants.values())


def _spread(source: Source, key: Key, cuda: str | None, merged: dict[str, Any]) -> list[Variant]:
    settings = Settings.model_validate(merged)
    toolchain = "cu" + release_of(cuda).replace(".", "") if cuda else "cpu"
    listed = isinstance(merged.get("torch"), list)
    return [
        Variant(toolchain, cuda, torch, listed, settings, source, key)
        for torch in settings.torch or [None]
    ]


def _check_distinct(variant: Variant, twin: Variant | None) -> None:
    if twin is None:
        return
    if twin.key == variant.key:
        raise variant.error(
            "torch",
            f"{twin.torch} and {variant.torch} would both be the variant {variant.name}",
            "Keep one version of each torch series.",
        )
    raise variant.source.error(
        variant.key, f'is the same CUDA release as "{twin.key[-1]}"', "Keep one of them."
    )
