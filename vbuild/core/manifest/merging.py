"""How settings combine, before they are validated: by level, and by CPU architecture."""

from contextlib import suppress
from typing import Any

from vbuild.core.manifest.models import Settings
from vbuild.core.manifest.source import Key, Source
from vbuild.core.manifest.values import EVERY_ARCH, arch_key

Data = dict[str, Any]

# The top-level keys whose entries each hold settings.
NAMED_LEVELS = ("cuda", "variants", "packages", "profiles")
# These are not resolved for one architecture. The first two keep a value for each architecture, and
# merge by that key.
_LEFT_AS_WRITTEN = ("gpu_archs", "builder_image", "cpu_archs")
# The user chooses the keys in these, so `arm64` may be a variable's name.
_FREE_KEYS = ("env", "build_args", "config_settings", "labels", "copy")
# Packages inherit the settings that say how to compile. The other settings describe the main
# package, so each package must set its own.
_INHERITED = (
    *("python", "cpu_archs", "manylinux", "gpu_archs", "torch", "torch_index_url", "assume_gpu"),
    *("builder_image", "runtime_image", "tools", "system_packages", "setup", "secrets"),
    *("index_url", "extra_index_urls", "env", "build_args"),
    *("force_gpu_archs", "incremental", "nvcc_threads", "job_memory_gb"),
)
_PARTLY_INHERITED = {"wheel": ("label", "strip", "cuda_libs"), "test": ("timeout_minutes",)}


def merge(*levels: Data) -> Data:
    """A later level wins. Objects merge by key; lists and scalars replace."""
    merged: Data = {}
    for level in levels:
        for key, value in level.items():
            both = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merge(merged[key], value) if both else value
    return merged


def settings_in(level: Data) -> Data:
    return {key: value for key, value in level.items() if key in Settings.model_fields}


def inherited_by_packages(settings: Data) -> Data:
    inherited = {key: value for key, value in settings.items() if key in _INHERITED}
    for section, keys in _PARTLY_INHERITED.items():
        inherited[section] = {k: v for k, v in settings.get(section, {}).items() if k in keys}
    return inherited


def arch_named_by(key: object) -> str | None:
    with suppress(ValueError):
        return arch_key(str(key))
    return None


def on_arch(source: Source, arch: str) -> Data:
    """Return the manifest's data, with every per-architecture value resolved for `arch`."""

    def level(data: Any, key: Key) -> Any:
        if not isinstance(data, dict):
            return data
        differing = [name for name in settings_in(data) if name not in _LEFT_AS_WRITTEN]
        rest = {name: value for name, value in data.items() if name not in differing}
        return {**rest, **_resolved(source, {name: data[name] for name in differing}, key, arch)}

    resolved: Data = level(source.data, ())
    if "cpu" in resolved:
        resolved["cpu"] = level(resolved["cpu"], ("cpu",))
    for section in NAMED_LEVELS:
        if isinstance(entries := resolved.get(section), dict):
            resolved[section] = {name: level(entries[name], (section, name)) for name in entries}
    return resolved


def _resolved(source: Source, data: Data, key: Key, arch: str) -> Data:
    """Resolve each setting for `arch`, dropping any that names only other architectures."""
    return {
        name: chosen
        for name, value in data.items()
        for chosen in _choose(source, value, (*key, name), arch)
    }


def _is_users_name(setting: object, value: Any) -> bool:
    """Whether a key such as `arm64` names a variable or an image, going by its value."""
    if setting == "images" and isinstance(value, dict):
        return not value or not all(isinstance(inner, dict) for inner in value.values())
    return setting in _FREE_KEYS and not isinstance(value, dict)


def _choose(source: Source, value: Any, key: Key, arch: str) -> list[Any]:
    """Return the value for `arch` in a list of one, or an empty list if there is none."""
    if not isinstance(value, dict):
        return [value]
    by_arch: Data = {}
    common: Data = {}
    for name, inner in value.items():
        named = arch_named_by(name)
        if not named or _is_users_name(key[-1], inner):
            common[name] = inner
        elif named in by_arch:
            raise source.error((*key, name), f"names {named} a second time", "Keep one of them.")
        else:
            by_arch[named] = inner
    if not by_arch:
        return [_resolved(source, common, key, arch)]
    if common and not all(isinstance(inner, dict) for inner in by_arch.values()):
        hint = 'Use "x86_64", "aarch64", or "*" for the rest.'
        raise source.error((*key, next(iter(common))), "is not a CPU architecture", hint)
    own = [by_arch[name] for name in (arch, EVERY_ARCH) if name in by_arch][:1]
    if own and not isinstance(own[0], dict):
        return own
    return [_resolved(source, merge(common, *own), key, arch)] if common or own else []
