"""Find the manifest that applies to a file. Many projects have an unrelated versions.json."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from vbuild.core.errors import InputError
from vbuild.core.manifest import load_manifest, places_in
from vbuild.core.plan import Target, all_targets
from vbuild.core.text import read_json_text, shown

# Recognise a manifest by its keys, without parsing, so that a broken one is reported as an error
# rather than skipped as unrelated.
_OURS = (re.compile(r'"format"\s*:\s*"?\d'), re.compile(r'"(cuda|cpu|python|variants)"\s*:'))
_BAKE_VARIABLES = (re.compile(r'"variable"\s*:'), re.compile(r'"CUDA_VERSION"\s*:'))


@dataclass(frozen=True)
class ExpectedVersions:
    """The manifest's versions and images, which builds are compared with."""

    name: str
    root: Path
    releases: dict[str, list[Target]]
    complete: bool
    """False for a file of bake variables, which names only the default release."""


def manifest_in(folder: Path) -> Path | None:
    for path in places_in(folder):
        if _has(path, _OURS) or holds_bake_variables(path):
            return path
    return None


def nearest_manifest(
    folder: Path, look_in: Callable[[Path], Path | None] = manifest_in
) -> Path | None:
    return next(filter(None, map(look_in, (folder, *folder.parents))), None)


def holds_bake_variables(path: Path) -> bool:
    return _has(path, _BAKE_VARIABLES)


def _has(path: Path, keys: tuple[re.Pattern[str], ...]) -> bool:
    try:
        text = read_json_text(path)
    except InputError:
        return False
    return all(key.search(text) for key in keys)


def read_expected_versions(path: Path) -> ExpectedVersions:
    manifest = load_manifest(path)
    releases: dict[str, list[Target]] = {}
    for target in all_targets(manifest):
        if target.variant.release:
            releases.setdefault(target.variant.release, []).append(target)
    return ExpectedVersions(shown(manifest.path), manifest.root, releases, not manifest.converted)
