"""A target's build folder. Each build starts with the sources alone in it."""

import os
import pickle
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from vbuild.common.protocol.checkout import Checkout
from vbuild.common.protocol.files import LINK, remove
from vbuild.container import sources
from vbuild.container.compile import downloads
from vbuild.container.file_status import Status, status_of
from vbuild.container.replay.files import file_clock
from vbuild.container.replay.spares import Spares
from vbuild.container.sources import Changes, Source, Sources

STATE_FILE = "sources.pickle"
# What vbuild keeps beside the sources. No build reads these as its own.
KEPT = (
    *(STATE_FILE, "must-not-observe", "no-extra-jobs", "logs", "uv", "downloads", "git-blobs"),
    *("spares", "repair"),
)
# A project gets these variables only if it names them. See environment.py.
EXPORTED_ON_REQUEST = ("VBUILD_VERSION", "VBUILD_COMMIT", "VBUILD_DIRTY")
PRETEND_VERSION = "SETUPTOOLS_SCM_PRETEND_VERSION"
ON_REQUEST = (*EXPORTED_ON_REQUEST, PRETEND_VERSION)
# 2020-01-01 is the time of rank 0. Ranks are a second apart, as some tools compare whole seconds.
_FIXED_TIME = 1577836800


@dataclass
class State:
    """What saves the next build from reading every source again."""

    prefix: str = ""
    """The context's folder in the checkout."""
    files: dict[str, Source] = field(default_factory=dict)
    variables: dict[str, list[str]] = field(default_factory=dict)
    """Those of ON_REQUEST that each source names, if it names any."""

    @classmethod
    def load(cls, root: Path) -> "State":
        # Another release of vbuild may have written it, and pickle then raises nearly anything.
        with suppress(Exception):
            state: State = pickle.loads((root / STATE_FILE).read_bytes())
            if vars(state).keys() == vars(cls()).keys():
                return state
        return cls()


class Workspace:
    def __init__(self, root: Path, checkout: Checkout) -> None:
        self.top, self.work = root / "src", root / "work"
        self.checkout, self.tree = checkout, self.top / checkout.prefix
        """The context. It is a folder inside `top` if it is one inside the git checkout."""
        self._root, self.state = root, State.load(root)
        if self.state.prefix != checkout.prefix:
            self.state = State(checkout.prefix)
        self.has_built_before = bool(self.state.files)
        self.spares = Spares(root / "spares")
        self.began = file_clock()
        """No file that this build makes has an earlier time."""

    def reset(self, given: Sources) -> Changes:
        """Remove all that the last build made, and bring the sources up to date."""
        state, inside = self.state, f"{self.tree}/"
        intact = {inside + name: source.status for name, source in state.files.items()}
        names = [path.name for path in self._root.iterdir() if path.name not in KEPT]
        made = [path for name in names for path in _made(f"{self._root}/{name}", intact)]
        wraps = (Path(path) for path in (*intact, *made) if path.endswith(".wrap"))
        downloads.set_aside(made, wraps)
        self.spares.set_aside(made)
        for path in made:
            Path(path).unlink(missing_ok=True)
        for name in {*names} - {self.top.name}:
            remove(self._root / name)

        state.files, changes = sources.sync(given, self.tree, state.files)
        for name in changes.removed:
            state.variables.pop(name, None)
        for name in (*changes.added, *changes.edited):
            is_link = state.files[name].mode == LINK
            state.variables[name] = [] if is_link else _variables_in(self.tree / name)
        state.variables = {name: found for name, found in state.variables.items() if found}
        self._set_times()
        for folder in (self.work, self.tree):
            folder.mkdir(parents=True, exist_ok=True)
        draft = self._root / "draft"
        draft.write_bytes(pickle.dumps(state))
        draft.replace(self._root / STATE_FILE)
        return changes

    def _set_times(self) -> None:
        """Put the sources in the checkout's own order, whose ranks project/checkout.py finds."""
        files = self.state.files
        for name, source in files.items():
            moment = _FIXED_TIME + self.checkout.ranks.get(name, 0)
            if source.status and source.status.mtime != moment * 10**9:
                os.utime(path := f"{self.tree}/{name}", (moment, moment), follow_symlinks=False)
                files[name] = source._replace(status=status_of(path))
        for folder, _, _ in os.walk(self.top, topdown=False):
            try:
                Path(folder).rmdir()
            except OSError:
                Path(folder).chmod(0o755)
                os.chown(folder, os.getuid(), os.getgid())
                os.utime(folder, (_FIXED_TIME, _FIXED_TIME))


def _made(path: str, intact: Mapping[str, Status | None]) -> Iterator[str]:
    """Yield everything but folders and untouched sources."""
    if Path(path).is_symlink() or not Path(path).is_dir():
        yield path
        return
    with os.scandir(path) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _made(entry.path, intact)
            elif entry.path not in intact or status_of(entry.path) != intact[entry.path]:
                yield entry.path


def _variables_in(path: Path) -> list[str]:
    found, text = set[str](), b""
    with path.open("rb") as file:
        while block := file.read(2**20):
            text = text[-64:] + block
            found.update(name for name in ON_REQUEST if name.encode() in text)
    return sorted(found)
