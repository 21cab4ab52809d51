"""cargo's target folder, in which compiled dependency crates survive a clean build."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from vbuild.container.observe.actions import Observation
from vbuild.protocol.files import remove, short_digest

TARGET = Path("/cache/cargo/target")
BUILD = TARGET / "build"

_FLAGS = BUILD / "native-flags.json"
_NAME = re.compile(r"""^\s*\[package\].*?^\s*name\s*=\s*["']([\w-]+)""", re.MULTILINE | re.DOTALL)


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

    def native_flags(self) -> dict[str, str]:
        """The flags for the builder's own processor with which a kept crate was compiled."""
        flags: dict[str, str] = json.loads(_FLAGS.read_bytes()) if _FLAGS.exists() else {}
        return flags

    def add_native_flags(self, flags: Mapping[str, str]) -> None:
        """Keep the flags with the crates, which outlive a clean build and travel in exports."""
        if of_crates := {f: at for f, at in flags.items() if at.startswith(f"{TARGET.parent}/")}:
            BUILD.mkdir(exist_ok=True)
            _FLAGS.write_text(json.dumps(of_crates | self.native_flags()))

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


def forget_own_crates(tree: Path, files: Iterable[Path]) -> None:
    """Make cargo build the project's own crates again, whatever times their sources have."""
    if not BUILD.exists():
        return
    own = set()
    for path in files:
        if path.name == "Cargo.toml" and path.is_file() and _is_own(path.parent, tree):
            text = path.read_text(errors="replace")
            if found := _NAME.search(text):
                own.add(found[1])
            # Only the root of a workspace has no package of its own.
            elif "[workspace]" not in text:
                remove(BUILD)
    # The paths are PROFILE/KIND/* or TRIPLE/PROFILE/KIND/*. `build` has what build scripts wrote.
    patterns = (f"{top}/{kind}/*" for top in ("*", "*/*") for kind in ("build", ".fingerprint"))
    for folder in [folder for pattern in patterns for folder in BUILD.glob(pattern)]:
        if re.sub(r"-[0-9a-f]{16}$", "", folder.name) in own:
            remove(folder)
