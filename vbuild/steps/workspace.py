"""A target's build folder, and the decision whether the next build may go on from it.

A build tool notices an edit to a file that it compiles, and little else: CMake keeps an option's
old default, and a glob finds a source that is no longer generated. So the folder is kept only
after edits that are known to be safe. After any other, the build starts clean and ccache makes
up for it.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from . import sources
from .blind_spots import COMPILED
from .common import remove
from .sources import Changes, Record

_PROSE = (".md", ".rst")
_BYSTANDERS = {"benchmarks", "docs", "examples", "test", "tests"}
# cargo follows these itself, or has nothing to do with them.
_CARGO_FOLLOWS = (".rs", ".toml", ".lock")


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
    """The last wheel's members."""
    generates_sources: bool = False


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

    def save(self) -> None:
        self._file.write_text(json.dumps(vars(self.state)))

    def sync(self, source: Path) -> Changes:
        self.state.files, changes = sources.sync(source, self.tree, self.last.files)
        return changes

    def can_go_on(self, changes: Changes) -> bool:
        if changes.added or changes.removed or changes.restored:
            return False
        return self.last.inputs == self.state.inputs and all(
            name.endswith(COMPILED) or self._is_bystander(name) for name in changes.edited
        )

    def _is_bystander(self, name: str) -> bool:
        """Whether a file has no say in what is compiled."""
        if name.endswith(_PROSE):
            return True
        if self.last.generates_sources or not name.endswith((".py", ".pyi")):
            return False
        return PurePosixPath(name).parts[0] in _BYSTANDERS or any(
            f"/{name}".endswith(f"/{member}") for member in self.last.shipped
        )

    def clean(self) -> None:
        sources.remove_others(self.tree, self.state.files)
        remove(self.work)
        self.work.mkdir()

    def rerun_cargo_scripts(self, changes: Changes) -> None:
        """Have cargo run build.rs again after a change that the script may not have declared."""
        changed = [*changes.added, *changes.edited, *changes.removed]
        if self.last.inputs == self.state.inputs and all(
            name.endswith(_CARGO_FOLLOWS) or self._is_bystander(name) for name in changed
        ):
            return
        for name, record in self.state.files.items():
            if PurePosixPath(name).name == "build.rs":
                (self.tree / name).touch()
                self.state.files[name] = record._replace(stamp=sources.stamp(self.tree / name))

    def note_result(self, members: Iterable[str]) -> None:
        self.state.shipped = [name for name in members if name.endswith((".py", ".pyi"))]
        made = [name for name in sources.walk(self.tree) if name not in self.state.files]
        made += sources.walk(self.work, ("CMakeFiles", "_deps", "meson-private"))
        self.state.generates_sources = any(name.endswith(COMPILED) for name in made)


def describe(changes: Changes) -> Iterator[str]:
    for names, verb in (
        (changes.edited, "changed"),
        (changes.added, "added"),
        (changes.removed, "removed"),
    ):
        if names:
            more = f" and {len(names) - 3} more" if len(names) > 3 else ""
            yield f"{', '.join(sorted(names)[:3])}{more} {verb}"
