"""cargo's target folder, in which compiled dependency crates survive a clean build."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from vbuild.container.observe.actions import Observation
from vbuild.protocol.files import remove, short_digest

TARGET = Path("/cache/cargo/target")
BUILD = TARGET / "build"

_NAME = re.compile(r"""^\[package\].*?^name\s*=\s*["']([\w-]+)""", re.MULTILINE | re.DOTALL)


class Folder:
    """The target folder. It is trusted only if its `inputs` file records how it was built."""

    def __init__(self, tree: Path, sources: Mapping[str, str]) -> None:
        """`sources` has the digest of each source, by its absolute path."""
        self._tree, self._sources, self._file = tree, sources, TARGET / "inputs"
        self._used: dict[str, str] = {}
        """The state of each source path that the dependencies' build scripts and macros used."""
        try:
            self._settings, self._used = json.loads(self._file.read_bytes())
        except (OSError, ValueError, TypeError):
            self._settings = None

    def _state_of(self, path: str) -> str:
        """Return a file's digest, or that of a folder's listing if the path ends with a slash."""
        if path.endswith("/"):
            inner = (name[len(path) :] for name in self._sources if name.startswith(path))
            return short_digest(repr(sorted({name.partition("/")[0] for name in inner})))
        return self._sources.get(path, "")

    def changed_input(self) -> str | None:
        return next((path for path, old in self._used.items() if self._state_of(path) != old), None)

    def open(self, settings: str, *, keep: bool) -> None:
        """Empty the folder, unless it was built with the same settings and inputs."""
        if not keep or settings != self._settings or self.changed_input():
            remove(BUILD)
            self._used = {}
        self._settings = settings
        self._file.unlink(missing_ok=True)

    def close(self, seen: Observation) -> None:
        for key, crate in seen.crates.items():
            if not _is_own(Path(crate), self._tree):
                action = seen.actions[key]
                paths = (*action.reads, *action.looks, *(f"{path}/" for path in action.lists))
                in_tree = (path for path in paths if path.startswith(f"{self._tree}/"))
                self._used.update({path: self._state_of(path) for path in in_tree})
        self._file.write_text(json.dumps([self._settings, self._used]))


def _is_own(crate: Path, tree: Path) -> bool:
    """Whether a crate is the project's own. cargo assumes that a vendored crate never changes."""
    return crate.is_relative_to(tree) and not (crate / ".cargo-checksum.json").exists()


def forget_own_crates(tree: Path, names: Iterable[str]) -> list[str]:
    """Make cargo rebuild the project's own crates. Return the sources whose mtime was updated."""
    if not BUILD.exists():
        return []
    names = list(names)
    for folder in list(_script_folders(tree, names)):
        remove(folder)
    for name in names:
        os.utime(tree / name, follow_symlinks=False)
    return names


def _script_folders(tree: Path, names: Iterable[str]) -> Iterator[Path]:
    """Yield the folders with the build scripts of the project's own crates, and their output."""
    manifests = (tree / name for name in names if PurePosixPath(name).name == "Cargo.toml")
    own = {
        found[1]
        for path in manifests
        if path.is_file()
        and _is_own(path.parent, tree)
        and (found := _NAME.search(path.read_text(errors="replace")))
    }
    # The paths are PROFILE/build/* or TRIPLE/PROFILE/build/*.
    for folder in (*BUILD.glob("*/build/*"), *BUILD.glob("*/*/build/*")):
        if re.sub(r"-[0-9a-f]{16}$", "", folder.name) in own:
            yield folder
