"""Find the settings that changed since a target's last build. The compile step names the files."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, fields

from vbuild import __version__
from vbuild.common.protocol.settings import LockSettings, TargetSettings
from vbuild.core.host import state
from vbuild.core.manifest import Manifest
from vbuild.core.render.templates import own_templates
from vbuild.core.text import write_atomically

# These are shown with their values. Any other is stored as a hash, as it may hold a credential.
_SHOWN = {
    "vbuild": "vbuild",
    "BUILD_BASE_IMAGE": "builder image",
    "CUDA_VERSION": "CUDA",
    "TORCH_VERSION": "torch",
    "TORCH_CUDA_ARCH_LIST": "GPU architectures",
    "VBUILD_VERSION": "version",
    "VBUILD_RUST_VERSION": "Rust",
    "VBUILD_COMMIT": "commit",
    "manylinux": "manylinux",
}
# The name to show for a build argument or a setting, if it differs from the internal one.
_NAMED = {
    "templates": "a template",
    "VBUILD_RUST_OPTIONS": "rust-toolchain.toml",
    "VBUILD_EPOCH": "SOURCE_DATE_EPOCH",
    "VBUILD_DIRTY": "git's dirty flag",
    "build_requires": "the build requirements",
    "backend": "the build backend",
    "backend_path": "the build backend",
    "host_compiler": '"env"',
    "test_requires": '"test.requires"',
    "command": '"test.command"',
    "timeout_minutes": '"test.timeout_minutes"',
    "imports": '"test.import"',
    **dict.fromkeys(("VBUILD_TOOLS", "VBUILD_LIBRARIES", "build_tools"), '"tools"'),
    **dict.fromkeys(
        ("is_locked", "locked_source", *(own.name for own in fields(LockSettings))), "versions.lock"
    ),
    **{
        name: f'"wheel.{name}"'
        for name in (
            *("label", "strip", "pin_torch", "abi", "device_code"),
            *("max_size_mb", "external_libs", "must_contain", "cuda_libs", "allow"),
        )
    },
}
# Changes to these are not reported: they follow from another value, or do not affect the wheel.
_UNSAID = (
    *("VBUILD_NONCE", "VBUILD_CACHE_PREFIX", "VBUILD_IMAGE", "FINAL_BASE_IMAGE", "image_"),
    *("torch", "gcc_", "build_args", "rendered_files", "warn_of_ignored_gpus", "git_tag_prefix"),
    *("declared_requires", "manifests_requires", "VBUILD_SOURCES"),
    *("user", "entrypoint", "labels_pure_wheel", "may_be_pure", "other_package", "hashes"),
)


class History:
    def __init__(
        self,
        key: tuple[str, ...],
        arguments: Mapping[str, str],
        settings: TargetSettings,
        manifest: Manifest,
    ) -> None:
        templates = sorted((n, path.read_bytes()) for n, path in own_templates(manifest).items())
        inputs = {
            "vbuild": __version__,
            "templates": templates,
            **arguments,
            **{name: value for stage in settings.stages() for name, value in asdict(stage).items()},
        }
        self._arguments = arguments
        self._file = state.folder("history") / state.key("settings", *key)
        self._now = {
            name: str(value) if name in _SHOWN else state.key(value)
            for name, value in inputs.items()
            if not name.startswith(_UNSAID) and name != "cuda"
        }
        self._last: dict[str, str] | None = None
        with suppress(OSError, ValueError, TypeError):
            self._last = dict(json.loads(self._file.read_bytes()))

    def save(self) -> None:
        write_atomically(self._file, json.dumps(self._now).encode())

    def changes(self) -> list[str]:
        return [] if self._last is None else list(dict.fromkeys(self._differences(self._last)))

    def _differences(self, last: Mapping[str, str]) -> Iterator[str]:
        for name in sorted(last.keys() | self._now.keys()):
            old, new = last.get(name) or "none", self._now.get(name) or "none"
            if old == new:
                continue
            if name in _SHOWN:
                cut = 8 if name == "VBUILD_COMMIT" else None
                yield f"{_SHOWN[name]} {old[:cut]} \u2192 {new[:cut]}"
            else:
                own_name = name if name in self._arguments or name.isupper() else f'"{name}"'
                yield f"{_NAMED.get(name, own_name)} changed"
