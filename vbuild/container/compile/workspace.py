"""A target's build directory, and the decision whether the next build may reuse it.

A build tool notices an edit to a file that it compiles, and little else: CMake keeps an option's
old default, and a glob finds a source that is no longer generated. So the folder is kept only
after edits that are known to be safe. After any other, the build starts clean and ccache makes
up for it.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from vbuild.container import sources
from vbuild.container.compile import cargo
from vbuild.container.compile.blind_spots import ASSEMBLY, COMPILED, EMBEDDING, marks_of
from vbuild.container.compile.calls import Calls
from vbuild.container.sources import Changes, Record, Sources
from vbuild.protocol.files import remove, walk

PYTHON_FILES = (".py", ".pyi")
_PROSE = (".md", ".rst")
_BYSTANDERS = {"benchmarks", "docs", "examples", "test", "tests"}
_BACKENDS_FILES = ("Cargo.lock", "_version.py", "version.py")
_GENERATED = (*COMPILED, *ASSEMBLY, *PYTHON_FILES, ".rs", ".ptx", ".cubin", ".fatbin")


@dataclass
class State:
    files: dict[str, Record] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    """All else that the build was given."""
    prepared: dict[str, str] = field(default_factory=dict)
    """What `before_build` exported, and the packages that were installed."""
    requires: list[str] = field(default_factory=list)
    """What the backend asked for."""
    shipped: list[str] = field(default_factory=list)
    """The last wheel's Python files."""
    native_flags: dict[str, str] = field(default_factory=dict)
    link_folders: list[str] = field(default_factory=list)
    """These two come from compilers' calls, which a build in a kept folder does not repeat."""
    generates_sources: bool = False
    writes_in_tree: bool = False


class Workspace:
    def __init__(self, root: Path) -> None:
        self.tree, self.work = root / "src", root / "work"
        self._file = root / "state.json"
        self.last = self._load()
        self.state = State()
        # Until it is saved again there is none, so a killed build leaves nothing that is trusted.
        self._file.unlink(missing_ok=True)
        if not self.last.files:
            remove(self.tree)

    def _load(self) -> State:
        try:
            state = State(**json.loads(self._file.read_bytes()))
            state.files = {name: Record(*record) for name, record in state.files.items()}
        except (OSError, ValueError, TypeError):
            return State()
        return state

    def sync(self, source: Sources) -> Changes:
        self.state.files, changes = sources.sync(source, self.tree, self.last.files, marks_of)
        return changes

    def marks(self) -> set[str]:
        return {mark for record in self.state.files.values() for mark in record.marks}

    def links(self) -> list[tuple[str, str]]:
        return sorted((name, r.digest) for name, r in self.state.files.items() if r.is_link)

    def can_reuse_build_dir(self, changes: Changes) -> bool:
        if changes.added or changes.removed or changes.restored or self.marks() & EMBEDDING:
            return False
        return self._is_followed(changes.edited, COMPILED)

    def _is_followed(self, changed: Iterable[str], followed: tuple[str, ...]) -> bool:
        """Whether a tool that follows files with these endings misses nothing that has changed."""
        names = [name for name in changed if not name.endswith(_PROSE)]
        # A generator may read any file, and need not say so.
        if self.last.inputs != self.state.inputs or (names and self.last.generates_sources):
            return False
        return all(name.endswith(followed) or self._is_bystander(name) for name in names)

    def _is_bystander(self, name: str) -> bool:
        """Whether this is Python that has no say in what is compiled."""
        return name.endswith(PYTHON_FILES) and (
            PurePosixPath(name).parts[0] in _BYSTANDERS
            or any(f"/{name}".endswith(f"/{member}") for member in self.last.shipped)
        )

    def clean(self) -> None:
        sources.remove_others(self.tree, self.state.files)
        remove(self.work)
        self.work.mkdir()

    def rerun_cargo_scripts(self, changes: Changes) -> None:
        """Have cargo run build.rs again after a change that the script may not have declared.

        That includes the loss of what it wrote among the sources.
        """
        changed = [*changes.added, *changes.edited, *changes.removed]
        if not self.last.writes_in_tree and self._is_followed(changed, cargo.FOLLOWED):
            return
        for folder in list(cargo.script_folders(self.tree, self.state.files)):
            remove(folder)
        # That is enough only where cargo lays its folder out as it is known to.
        for name, record in self.state.files.items():
            if PurePosixPath(name).name == "build.rs":
                (self.tree / name).touch()
                self.state.files[name] = record._replace(stamp=sources.stamp(self.tree / name))

    def record_calls(self, calls: Calls, changes: Changes, *, with_last: bool) -> None:
        """`with_last` says that this build has kept results of the last one."""
        last = self.last if with_last else State()
        self.state.link_folders = sorted({*calls.link_folders, *last.link_folders})
        # cargo's folders outlive an edit that removes a flag.
        names = (*changes.edited, *changes.removed)
        flags_edited = any(name.endswith((".toml", "build.rs", "setup.py")) for name in names)
        self.state.native_flags = calls.native_flags | ({} if flags_edited else last.native_flags)

    def save(self) -> None:
        """After a failure too: a generator may have run before it."""
        state = self.state
        new = (name for name in walk(self.tree) if name not in state.files)
        written = [*new, *sources.disturbed(self.tree, state.files)]
        # setuptools copies the package's Python files into its own folders.
        made = [name for name in written if _is_own(name) or not name.endswith(PYTHON_FILES)]
        made += walk(self.work, ("CMakeFiles", "_deps", "meson-private"))
        scripts = cargo.script_folders(self.tree, state.files)
        state.writes_in_tree = any(map(_is_own, written))
        state.generates_sources = any(name.endswith(_GENERATED) for name in made) or any(
            any(folder.glob("**/out/*")) for folder in scripts
        )
        self._file.write_text(json.dumps(vars(state)))


def _is_own(name: str) -> bool:
    """Whether a file that a build wrote is the project's doing, and not its backend's."""
    *folders, base = name.split("/")
    return base not in _BACKENDS_FILES and not any(
        folder == "build" or folder.endswith(".egg-info") for folder in folders
    )


def describe(changes: Changes) -> Iterator[str]:
    for names, verb in (
        (changes.edited, "changed"),
        (changes.added, "added"),
        (changes.removed, "removed"),
    ):
        if names:
            more = f" and {len(names) - 3} more" if len(names) > 3 else ""
            yield f"{', '.join(sorted(names)[:3])}{more} {verb}"
