"""Which settings differ from a target's last build. The build itself names the files."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress

from vbuild.host import state
from vbuild.text import write_atomically

# These are shown with their values. Any other is kept as a hash: it may hold a credential.
_SHOWN = {
    "BUILD_BASE_IMAGE": "builder image",
    "CUDA_VERSION": "CUDA",
    "TORCH_VERSION": "torch",
    "TORCH_CUDA_ARCH_LIST": "GPU architectures",
    "VBUILD_VERSION": "version",
    "VBUILD_MANYLINUX": "manylinux",
    "VBUILD_RUST_VERSION": "Rust",
    "VBUILD_COMMIT": "commit",
}
_NAMED = {
    "VBUILD_REPAIR": '"wheel"',
    "VBUILD_CHECKS": '"wheel"',
    "VBUILD_EXTERNAL_LIBS": '"wheel"',
    "VBUILD_BUILD_TOOLS": '"tools"',
    "VBUILD_BUILD_REQUIRES": "the build requirements",
    "VBUILD_EPOCH": "SOURCE_DATE_EPOCH",
    "VBUILD_DIRTY": "git's dirty flag",
}
_UNSAID = ("VBUILD_NONCE", "VBUILD_COMPILER_CACHE", "VBUILD_BUILD_FOLDER")


class History:
    def __init__(self, key: tuple[str, ...], inputs: Mapping[str, str]) -> None:
        self._file = state.folder("history") / state.key(*key)
        self._now = {
            name: value if name in _SHOWN else state.key(value)
            for name, value in inputs.items()
            if name not in _UNSAID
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
                key = name.removeprefix("VBUILD_").lower().replace("test_", "test.", 1)
                said = f'"{key}"' if name.startswith("VBUILD_") else name
                yield f"{_NAMED.get(name, said)} changed"
