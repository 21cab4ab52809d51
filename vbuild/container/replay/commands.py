"""The commands that are running, and what each event adds to their footprints.

Whatever a command sees or changes, the commands that enclose it see or change too.
"""

import os
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from vbuild.container.file_status import Status, status_of
from vbuild.container.replay import files as aspects
from vbuild.container.replay.files import CONTENT, NAMES, Files, listing_of
from vbuild.container.replay.footprint import Footprint
from vbuild.container.replay.invocation import Invocation
from vbuild.container.replay.record import Record


@dataclass(eq=False)
class Command:
    invocation: Invocation
    outer: "Command | None"
    seen: Footprint = field(default_factory=Footprint)
    started: int = field(default_factory=time.time_ns)
    is_replayed: bool = False
    claims: list[str] = field(default_factory=list)
    """The paths that its own processes have written."""
    running_inside: int = 0
    inner: list[str] = field(default_factory=list)
    """The names of the records of the commands inside it."""
    commands: int = 1
    differences: list[str] = field(default_factory=list)
    """For each of its records, the newest first, something that was no longer the same."""
    compiler_calls: list[str] = field(default_factory=list)
    """Those of its own processes, by trace.py's words for them."""

    def __post_init__(self) -> None:
        self.chain: list[Command] = [self, *(self.outer.chain if self.outer else ())]

    def block_all(self, obstacle: str) -> None:
        for command in self.chain:
            command.seen.block(obstacle)

    def note(self, *notes: str) -> None:
        for command in self.chain:
            command.seen.notes.update(notes)


class Running:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._lock = threading.Condition()
        self._commands: set[Command] = set()
        self._writers: dict[str, list[Command]] = {}

    def __len__(self) -> int:
        return len(self._commands)

    def add(self, command: Command) -> None:
        with self._lock:
            self._commands.add(command)
            for outer in command.chain[1:]:
                outer.running_inside += 1

    def remove(self, command: Command) -> None:
        with self._lock:
            if command in self._commands:
                self._commands.remove(command)
                for outer in command.chain[1:]:
                    outer.running_inside -= 1
            self.release(command)

    def release(self, command: Command) -> None:
        with self._lock:
            for path in command.claims:
                self._writers[path].remove(command)
                if not self._writers[path]:
                    del self._writers[path]
            command.claims, command.is_replayed = [], False
            self._lock.notify_all()

    def look(
        self,
        chain: Sequence[Command],
        path: str,
        status: Status | None,
        seen: Iterable[str],
        *,
        by_tool: bool = False,
    ) -> None:
        """Add the aspects `seen` of a path. Those after TYPE apply only to a regular file."""
        files = self._files
        if by_tool and status:
            for command in (command for command in chain if command.seen.is_own(path)):
                command.seen.own_times_compared.add(status.mtime)
        footprints = [command.seen for command in chain if not command.seen.is_own(path)]
        if files.is_of_image(path):
            for footprint in footprints:
                footprint.of_image.add(path)
            return
        if not footprints:
            return
        is_file = bool(status and status.is_file)
        facts = {a: files.fact(a, path, status) for a in (seen if is_file else [aspects.TYPE])}
        if CONTENT in facts and (
            path.startswith(files.places.secret) or facts[CONTENT] in files.with_secret
        ):
            for footprint in footprints:
                footprint.block(f"read a secret in {path}")
            return
        is_made = status and len(facts) > 1 and files.is_made(status)
        with self._lock:
            for footprint in footprints:
                if footprint.is_own(path):
                    continue
                for aspect, fact in facts.items():
                    footprint.add_fact(aspect, path, fact)
                if status and is_made:
                    footprint.made_earlier[path] = status.mtime
                    if by_tool:
                        footprint.compared[path] = status.mtime

    def list_folder(self, chain: Iterable[Command], folder: str) -> None:
        listing = listing_of(folder)
        with self._lock:
            is_of_image = self._files.is_of_image(listing)
            names = {} if is_of_image else aspects.names_in(folder)
            for footprint in (command.seen for command in chain):
                old = footprint.before.get(folder)
                if footprint.is_own(folder) and not (old and old.is_folder):
                    continue
                if is_of_image:
                    footprint.of_image.add(listing)
                else:
                    footprint.add_fact(NAMES, folder, footprint.names_before(folder, names))

    def change(self, command: Command, path: str, *, by_tool: bool = False) -> None:
        """Note that a command is about to change a path. All of the old file is then an input."""
        with self._lock:
            while any(writer.is_replayed for writer in self._writers.get(path, ())):
                self._lock.wait()
            writers = self._writers.setdefault(path, [])
            if command not in writers:
                for other in writers:
                    for apart in {*command.chain} ^ {*other.chain}:
                        apart.seen.block(f"shared {path} with another process")
                writers.append(command)
                command.claims.append(path)
        self._add_change(command, command.chain, path)
        for outer in command.chain if by_tool else ():
            outer.seen.of_build_tool.add(path)

    def _add_change(self, writer: Command, chain: list[Command], path: str) -> None:
        status = status_of(path)
        self.look(chain, path, status, (aspects.TYPE, aspects.SIZE, aspects.TIME, CONTENT))
        with self._lock:
            for command in chain:
                if status and status.is_file and status.links > 1 and not command.seen.is_own(path):
                    command.seen.block(f"changed {path}, which is a hard link")
                command.seen.add_change(path, status)
            # The check at a command's end covers neither the image nor the folders that it made.
            in_image = path, listing_of(aspects.folder_of(path))
            for other in self._commands.difference(writer.chain):
                if other.seen.is_own(path) or not other.seen.of_image.isdisjoint(in_image):
                    other.seen.block(f"shared {path} with another process")
            self._files.will_change(path)

    def move_folder(self, command: Command, old: str, new: str) -> None:
        """Note the change to everything in two folders, one of which replaces the other."""
        for source, destination in ((old, new), (new, old)):
            for folder, folders, names in () if os.path.islink(source) else os.walk(source):
                self.list_folder(command.chain, folder)
                for name in (*folders, *names):
                    self.change(command, path := f"{folder}/{name}")
                    self.change(command, destination + path[len(source) :])

    def reserve(self, command: Command, record: Record) -> bool:
        """Keep others from writing a record's outputs, unless one is writing them already."""
        with self._lock:
            if any(output.path in self._writers for output in record.outputs):
                return False
            command.claims, command.is_replayed = [output.path for output in record.outputs], True
            self._writers |= {path: [command] for path in command.claims}
            return True

    def add_replay(self, command: Command, record: Record) -> None:
        """Tell the enclosing commands what a replay is about to stand for."""
        # An outermost command's own footprint tells the step what it wrote.
        chain = command.chain[1:] or command.chain
        compared = {path for group in record.order for path in group}
        seen: dict[str, list[str]] = {}
        for aspect, path, _ in record.facts:
            if aspect == NAMES:
                self.list_folder(chain, path)
            else:
                seen.setdefault(path, []).append(aspect)
        for path, own in seen.items():
            self.look(chain, path, status_of(path), own, by_tool=path in compared)
        for outer in chain:
            outer.seen.of_image.update(record.of_image)
            outer.seen.answers |= record.answers
        for output in record.outputs:
            self._add_change(command, chain, output.path)
        command.note(*record.notes)
