"""A target's build directory: the sources, the build outputs, and the saved state of both."""

import os
import pickle
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from vbuild.container import sources
from vbuild.container.compile import cargo, downloads, repositories, source_times
from vbuild.container.compile.reuse.record import Content, Record
from vbuild.container.sources import Changes, Source, Sources
from vbuild.protocol.checkout import Checkout
from vbuild.protocol.files import remove, walk

STATE_FILE = "state.pickle"


@dataclass
class State:
    prefix: str = ""
    """The context's folder in the checkout."""
    files: dict[str, Source] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    """The build's other inputs, except for the version and the commit."""
    variables: dict[str, str] = field(default_factory=dict)
    """The digests of the version, the commit and the state of git."""
    prepared: dict[str, str] = field(default_factory=dict)
    """What `before_build` exported, and the packages that were installed."""
    requires: list[str] = field(default_factory=list)
    """The requirements that the backend asked for."""
    record: Record | None = None
    """None if the build failed, or was not observed."""
    restarted_run: str | None = None
    """The id of the run, if it discarded this attempt in order to start again."""
    native_flags: dict[str, str] = field(default_factory=dict)
    link_folders: list[str] = field(default_factory=list)
    called_compiler: bool = False
    """These three fields come from compiler calls, which an incremental build does not repeat."""


class Workspace:
    def __init__(self, root: Path, checkout: Checkout) -> None:
        self.top, self.work, self.output = root / "src", root / "work", root / "output"
        self.checkout, self.tree = checkout, self.top / checkout.prefix
        """The context. It is a folder inside `top` if it is one inside the git checkout."""
        self._file = root / STATE_FILE
        self.last = self._load()
        self.state = State(checkout.prefix)
        # Remove the state until it is saved again, so that a killed build leaves nothing to trust.
        self._file.unlink(missing_ok=True)

    def _load(self) -> State:
        try:
            state = pickle.loads(self._file.read_bytes())
        # Another release of vbuild may have written it, and pickle then raises nearly anything.
        except Exception:
            return State()
        return state if vars(state).keys() == vars(State()).keys() else State()

    def save(self) -> None:
        draft = self._file.with_suffix(".draft")
        draft.write_bytes(pickle.dumps(self.state))
        draft.replace(self._file)

    def sync(self, source: Sources) -> Changes:
        if self.last.prefix != self.state.prefix or not self.last.files:
            self.last = State()
            self._empty_around_tree()
        repositories.uninstall(self.top)
        self.state.files, changes = sources.sync(source, self.tree, self.last.files)
        source_times.keep_order(self.tree, self.state.files, self.checkout.ranks, changes)
        return changes

    def _empty_around_tree(self) -> None:
        """Remove everything under `top` that is outside the context."""
        for folder in reversed([self.tree, *self.tree.parents][: self.checkout.prefix.count("/")]):
            for path in list(folder.parent.glob("*")):
                if path != folder or path.is_symlink() or not path.is_dir():
                    remove(path)

    def paths(self, names: Iterable[str]) -> list[str]:
        return [f"{self.tree}/{name}" for name in names]

    def contents(self) -> dict[str, Content]:
        return {f"{self.tree}/{n}": Content(s.stamp, s.digest) for n, s in self.state.files.items()}

    def links(self) -> list[tuple[str, str]]:
        return sorted((name, s.digest) for name, s in self.state.files.items() if s.is_link)

    def clean(self) -> None:
        """Reset the build directory to a fresh copy of the sources."""
        files = self.state.files
        self.work.mkdir(exist_ok=True)
        for offer in list(downloads.OFFERS.rglob("*.folder")):
            remove(offer)
        in_tree = [self.tree / name for name in walk(self.tree) if name not in files]
        made = [*in_tree, *(self.work / name for name in walk(self.work))]
        wraps = [self.tree / name for name in files if name.endswith(".wrap")]
        downloads.set_aside(made, [*wraps, *(path for path in made if path.suffix == ".wrap")])
        cargo.forget_own_crates(self.tree, [*map(Path, self.paths(files)), *in_tree])
        for path in in_tree:
            path.unlink(missing_ok=True)
        self._empty_around_tree()
        _remove_if_empty(folder for folder, _, _ in os.walk(self.tree) if Path(folder) != self.tree)
        remove(self.work)
        self.work.mkdir()
        source_times.set_times(self.tree, files)

    def remove_what_scripts_made(self, record: Record, changes: Changes) -> None:
        """Remove what "before_build" and the backend made in the last build.

        Otherwise they might skip a step because its output exists, or ship a leftover file.
        """
        remove(downloads.OFFERS)
        own, inside = set(self.paths(self.state.files)), (f"{self.tree}/", f"{self.work}/")
        for path in record.script_files - own:
            if path.startswith(inside):
                remove(Path(path))
        folders = (*record.script_folders, *self.paths(changes.folders))
        _remove_if_empty(folder for folder in folders if folder.startswith(inside))
        # The remaining folders hold the build tools' outputs. Package discovery would mistake
        # `build` for a package, so each is moved aside. The observer moves it back when a script
        # creates it again.
        for folder in sorted(record.script_folders, reverse=True):
            is_there = folder.startswith(inside) and Path(folder).is_dir()
            if is_there and not any(path.startswith(f"{folder}/") for path in own):
                offer = Path(f"{downloads.OFFERS}{folder}.folder")
                offer.parent.mkdir(parents=True, exist_ok=True)
                Path(folder).rename(offer)


def _remove_if_empty(folders: Iterable[str]) -> None:
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):
            Path(folder).rmdir()


def describe(changes: Changes) -> Iterator[str]:
    for names, verb in (
        (changes.edited, "changed"),
        (changes.added, "added"),
        (changes.removed, "removed"),
        (changes.touched, "touched"),
    ):
        if names:
            more = f" and {len(names) - 3} more" if len(names) > 3 else ""
            yield f"{', '.join(sorted(names)[:3])}{more} {verb}"
