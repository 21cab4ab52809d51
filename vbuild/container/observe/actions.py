"""Turn the observer's logs into actions: what each command read, looked for and wrote."""

import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from pathlib import Path

from vbuild.container.observe import trace
from vbuild.container.paths import GIT_FOLDERS
from vbuild.protocol.files import short_digest, walk

# The keys of the two actions that do not stand for a single command.
BACKEND, _SCRIPT = "backend", "before_build"
_TEMPORARY = re.compile(r"/tmp/[\w.-]+")
# CMake gives a CUDA link this option after its first configure only. It changes no result.
_LINK_DEPFILE = re.compile(f"-Wl,--dependency-file=[^{trace.WORD_END}]*{trace.WORD_END}")
_PLAIN_LISTING = {"--git-dir", "-C", "-z", "-s", "--recurse-submodules", "--"}
_TOOLCHAIN = re.compile(
    r"(.*-)?(g?cc|[gc]\+\+|clang(\+\+)?|gfortran|flang|ic[cx]|icpx|nvcc(\.real)?|rustc|go|zig"
    r"|as|ld(\.\w+)?|collect2|ptxas)(-\d+)?"
)


class Phase(Enum):
    BEFORE_BUILD = auto()
    REQUIRES = auto()
    WHEEL = auto()


class Role(Enum):
    SCRIPT = auto()
    """A process of "before_build"."""
    BACKEND = auto()
    """The Python process that runs the backend, and with it setup.py."""
    TOOL = auto()
    """Any other program that the backend starts, directly or not: CMake, ninja, a generator."""
    COMPILE = auto()
    """One call of a compiler, to compile or to link, with all that it starts."""


@dataclass(eq=False)
class Action:
    key: str
    """The same command in the same folder has the same key in the next build."""
    role: Role
    program: str
    command: str = ""
    """The command line. It may hold a credential, so a record keeps only its variable names."""
    exact: str = ""
    """A digest of a compile's command. Empty if the compiler also reads its standard input."""
    reads: Counter[str] = field(default_factory=Counter)
    """How often it opened each of the build's files. Consecutive opens count as one."""
    looks: set[str] = field(default_factory=set)
    """The paths in the source tree whose existence it checked."""
    lists: set[str] = field(default_factory=set)
    outputs: set[str] = field(default_factory=set)
    outside: set[str] = field(default_factory=set)
    """The files that it read from the image and from vbuild. This is empty for a compile."""
    starts_compiles: bool = False
    is_direct: bool = False
    """The backend started it."""
    is_query: bool = False
    """It is part of a backend command that wrote no file, and so only returned information."""
    reads_temporary: bool = False
    """It read a file that a script wrote and that no longer exists."""
    is_up_to_date: bool = False
    failed: bool = False
    only_lists_tracked_files: bool = False
    """It is a plain `git ls-files`, whose answer is the same whichever files have changed."""

    @property
    def is_native(self) -> bool:
        """Whether what it wrote stays in a kept build folder."""
        return self.role in (Role.TOOL, Role.COMPILE)

    @property
    def only_asks_git(self) -> bool:
        """Whether it is a query such as `git status`, whose answer goes only to the backend."""
        return self.is_query and self.program == "git"


@dataclass(frozen=True)
class Places:
    tree: str
    kept: tuple[str, ...]
    """The folders that persist between builds, including the tree. Each ends with a slash."""
    ignored: tuple[str, ...]
    is_known: Callable[[str], bool]
    """Whether an earlier build wrote this file, outside those folders."""


@dataclass
class Observation:
    actions: dict[str, Action] = field(default_factory=dict)
    commands: dict[str, str] = field(default_factory=dict)
    """The program of each command that `build_wheel` ran, by digest of command and environment."""
    early_commands: set[str] = field(default_factory=set)
    """The digests of the commands that the backend ran when asked for its requirements."""
    writers: dict[str, Action] = field(default_factory=dict)
    """The last writer of each file that still exists."""
    script_folders: set[str] = field(default_factory=set)
    """The folders that "before_build" or the backend made."""
    crates: dict[str, str] = field(default_factory=dict)
    """For each action that cargo ran for a crate, the crate's folder."""
    direct_calls: list[str] = field(default_factory=list)
    """The commands of compilers and linkers that ran outside the launcher."""
    blind_spots: list[str] = field(default_factory=list)


def without_temporary_names(text: str) -> str:
    return _TEMPORARY.sub("/tmp/*", text)


def observe(
    logs: Iterable[tuple[Phase, Path]], places: Places, is_input: Callable[[str], bool]
) -> Observation:
    """Read the logs. `is_input` selects the environment variables that distinguish commands."""
    reader = _Reader(places, is_input)
    for phase, log in logs:
        reader.read(phase, log)
    return reader.finish()


@dataclass
class _Process:
    action: Action
    top: Action | None = None
    """The command, started directly by the backend, that this process is part of."""
    ancestors: tuple[Action, ...] = ()
    has_own_action: bool = False
    """False between a fork and an exec, when the process counts as part of its parent's action."""
    command: str = ""
    crate: str = ""
    last_read: str = ""


class _Reader:
    def __init__(self, places: Places, is_input: Callable[[str], bool]) -> None:
        self._places, self._is_input = places, is_input
        self._in_tree = f"{places.tree}/"
        self._seen = Observation()
        self._tops: dict[Action, set[Action]] = {}
        self._script_commands: list[str] = []
        self._real_path = cache(os.path.realpath)

    def _action(self, key: str, role: Role, program: str, command: str = "") -> Action:
        if key not in self._seen.actions:
            self._seen.actions[key] = Action(key, role, program, command)
        return self._seen.actions[key]

    def read(self, phase: Phase, log: Path) -> None:
        if phase is Phase.BEFORE_BUILD:
            root = self._action(_SCRIPT, Role.SCRIPT, '"before_build"')
        else:
            root = self._action(BACKEND, Role.BACKEND, "the backend's python")
        processes: dict[str, _Process] = {}
        for kind, pid, first, second in trace.events(log):
            if not (process := processes.get(pid)):
                process = processes[pid] = _Process(root, has_own_action=True)
            if kind == trace.FORK:
                processes[first] = _Process(process.action, process.top, process.ancestors)
            elif kind == trace.EXEC:
                process.command = f"{first}{trace.WORD_END}{second}"
            elif kind == trace.ENVIRONMENT:
                self._on_exec(process, phase, second.split(trace.WORD_END))
            elif kind == trace.MARK:
                self._on_mark(process, first)
            elif kind == trace.BLIND:
                self._seen.blind_spots.append(f"{process.action.program} {first}")
            elif kind in (trace.MOVED, trace.MOVED_FOLDER):
                self._on_move(process, kind, first, second)
            elif not second.startswith(self._places.ignored):
                self._on_file(process, kind, second)

    def _on_exec(self, process: _Process, phase: Phase, variables: list[str]) -> None:
        parent = process.action
        if parent.role is Role.COMPILE:
            return
        program = process.command.split(trace.WORD_END)[1].rpartition("/")[2]
        if _TOOLCHAIN.fullmatch(program):
            self._seen.direct_calls.append(process.command)
        if parent.role is Role.SCRIPT:
            self._script_commands.append(process.command)
            return
        if process.has_own_action:
            # A wrapper has replaced itself with the real program.
            parent.program = program if parent.role is Role.TOOL else parent.program
            return
        prefix = "CARGO_MANIFEST_DIR="
        process.crate = next((v[len(prefix) :] for v in variables if v.startswith(prefix)), "")
        self._begin(process, Role.TOOL, program)
        if parent.role is Role.BACKEND:
            process.top, process.action.is_direct = process.action, True
            given = sorted(v for v in variables if self._is_input(v.partition("=")[0]))
            launch = short_digest(without_temporary_names("\0".join([process.command, *given])))
            if phase is Phase.WHEEL:
                self._seen.commands[launch] = program
            else:
                self._seen.early_commands.add(launch)
        self._tops.setdefault(process.top or process.action, set()).add(process.action)

    def _begin(self, process: _Process, role: Role, program: str) -> None:
        command = _LINK_DEPFILE.sub("", without_temporary_names(process.command))
        key = short_digest(f"{role.name} {command}")
        process.ancestors += (process.action,)
        process.action = self._action(key, role, program, process.command)
        process.has_own_action = True
        words = process.command.split(trace.WORD_END)
        options = {word for word in words if word.startswith("-")}
        process.action.only_lists_tracked_files = "ls-files" in words and options <= _PLAIN_LISTING
        if process.crate:
            self._seen.crates[key] = process.crate

    def _on_mark(self, process: _Process, mark: str) -> None:
        caller = process.action
        if mark.startswith(trace.COMPILE_MARK) and caller.role is Role.TOOL:
            self._begin(process, Role.COMPILE, mark.removeprefix(trace.COMPILE_MARK))
            process.action.is_direct = caller.is_direct
            if "-" not in process.command.split(trace.WORD_END):
                process.action.exact = trace.command_digest(process.command)
            self._tops.setdefault(process.top or caller, set()).add(process.action)
            for ancestor in process.ancestors:
                ancestor.starts_compiles = True
        elif caller.role is Role.COMPILE:
            caller.is_up_to_date |= mark == trace.UP_TO_DATE_MARK
            caller.failed |= mark == trace.FAILED_MARK

    def _on_move(self, process: _Process, kind: str, old: str, new: str) -> None:
        if kind == trace.MOVED:
            if not old.startswith(self._places.ignored):
                self._on_file(process, trace.READ, old)
            if not new.startswith(self._places.ignored):
                self._on_file(process, trace.WRITE, new)
            return
        # Reads under the folder's new name cannot be traced to sources, so count all of it as read.
        if old.startswith(self._in_tree):
            process.action.reads[f"{old}/"] += 1
            process.action.lists.add(old)
        self._on_file(process, trace.MADE_FOLDER, new)
        if not process.action.is_native and Path(new).is_dir():
            self._seen.script_folders.update(folder for folder, _, _ in os.walk(new))
            for name in walk(Path(new)):
                self._on_file(process, trace.WRITE, f"{new}/{name}")

    def _on_file(self, process: _Process, kind: str, path: str) -> None:
        action, places = process.action, self._places
        if kind == trace.MISSING:
            # The observer cannot resolve a path whose folder is missing too, so resolve it here.
            if path.startswith(places.kept) or "/.." in path:
                path = self._real_path(path)
        elif kind == trace.WRITE and path.startswith(f"{GIT_FOLDERS}/"):
            # git refreshes its index even for a query. Each build gets a new one.
            return
        elif kind == trace.WRITE:
            path = sys.intern(path)
            action.outputs.add(path)
            self._seen.writers[path] = action
        elif kind == trace.MADE_FOLDER:
            if not action.is_native:
                self._seen.script_folders.add(path)
        elif kind == trace.LISTED:
            if f"{path}/".startswith(self._in_tree):
                action.lists.add(path)
        elif kind == trace.READ or action.role is Role.COMPILE:
            # ccache may recognise a file by its inode and only stat it, so that counts as a read.
            if path.startswith(places.kept) or path in self._seen.writers or places.is_known(path):
                action.reads[sys.intern(path)] += path != process.last_read
                process.last_read = path
            elif action.role is not Role.COMPILE:
                action.outside.add(sys.intern(path))
        if kind in (trace.FOUND, trace.MISSING) and path.startswith(self._in_tree):
            action.looks.add(sys.intern(path))

    def finish(self) -> Observation:
        seen, exists = self._seen, cache(os.path.lexists)
        if script := seen.actions.get(_SCRIPT):
            script.command = "".join(self._script_commands)
        scripted = {path for path, writer in seen.writers.items() if not writer.is_native}
        gone = {path for path in seen.writers if not exists(path)}
        for action in seen.actions.values():
            temporary = gone.intersection(action.reads)
            action.reads_temporary = action.is_native and not scripted.isdisjoint(temporary)
            action.outputs -= gone
        for members in self._tops.values():
            leaves_files = any(a.outputs or a.is_up_to_date for a in members)
            for action in members:
                action.is_query = not (leaves_files or action.starts_compiles)
        seen.writers = {path: writer for path, writer in seen.writers.items() if path not in gone}
        return seen
