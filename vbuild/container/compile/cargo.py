"""cargo's target folder, which is kept under every backend."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from vbuild.protocol.files import remove

TARGET = Path("/cache/cargo/target")
BUILD = TARGET / "build"
# cargo follows these itself, or has nothing to do with them.
FOLLOWED = (".rs", ".toml", ".lock")

_NAME = re.compile(r"""^\[package\].*?^name\s*=\s*["']([\w-]+)""", re.MULTILINE | re.DOTALL)


def reset_unless(inputs: str, *, keep: bool) -> bool:
    """Empty the folder unless it was filled under these inputs. Say whether it is empty."""
    marker = TARGET / "inputs"
    if keep and marker.exists() and marker.read_text() == inputs:
        return False
    remove(BUILD)
    marker.write_text(inputs)
    return True


def script_folders(tree: Path, names: Iterable[str]) -> Iterator[Path]:
    """Where the build scripts of the project's own crates, and what they wrote, are kept."""
    if not BUILD.exists():
        return
    manifests = (tree / name for name in names if PurePosixPath(name).name == "Cargo.toml")
    own = {
        found[1]
        for path in manifests
        if path.is_file()
        and not path.with_name(".cargo-checksum.json").exists()
        and (found := _NAME.search(path.read_text(errors="replace")))
    }
    # Under a profile, or under a target triple and a profile.
    for folder in (*BUILD.glob("*/build/*"), *BUILD.glob("*/*/build/*")):
        if re.sub(r"-[0-9a-f]{16}$", "", folder.name) in own:
            yield folder
