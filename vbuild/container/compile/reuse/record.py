"""The record of a build directory: each action whose results are in it, and what it read."""

import base64
import csv
import hashlib
import os
import re
import stat
import zipfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from vbuild.container.compile.reuse.variables import variable_names
from vbuild.container.observe.actions import Action, Observation, Role, without_temporary_names
from vbuild.container.sources import stamp
from vbuild.protocol.files import content_id, file_digest

_VERSIONED_FOLDER = re.compile(r"^[^/]+(\.dist-info/|\.data/)")
_LONGEST_TEXT = 2**20
# scikit-build-core gives CMake the version in this file, whether the project uses it or not.
# variables.py finds out whether it does.
_CMAKE_INIT = "CMakeInit.txt"
_VERSION_LINES = re.compile(r"^set\(SKBUILD_PROJECT_VERSION\w* .*$", re.MULTILINE)


class Content(NamedTuple):
    stamp: str
    digest: str
    """Empty for a file that is missing."""


@dataclass
class Record:
    actions: dict[str, Action] = field(default_factory=dict)
    commands: dict[str, str] = field(default_factory=dict)
    early_commands: set[str] = field(default_factory=set)
    contents: dict[str, Content] = field(default_factory=dict)
    """The content of each file that a tool or a compiler read, as of the end of the build."""
    script_files: set[str] = field(default_factory=set)
    script_folders: set[str] = field(default_factory=set)
    """The files and folders that "before_build" and the backend made. Each build removes them."""
    altered: set[str] = field(default_factory=set)
    """The sources that the build wrote over, moved or removed."""
    shipped: dict[str, str] = field(default_factory=dict)
    """The digest of each of the wheel's members, by its name without the version."""
    copied: set[str] = field(default_factory=set)
    """The files that were copied unchanged into the wheel, and otherwise read only by compiles."""
    members: dict[str, str] = field(default_factory=dict)
    """The name in the wheel of each source that was read just once, by a declarative backend."""
    described: set[str] = field(default_factory=set)
    """The sources whose text is in the wheel's METADATA, such as a README."""

    def readers(self, path: str) -> list[Action]:
        """Return the actions that read a path. Call this only once the record is complete."""
        folders = (path[: at + 1] for at, letter in enumerate(path) if letter == "/")
        return [action for name in (path, *folders) for action in self._readers.get(name, ())]

    @cached_property
    def _readers(self) -> dict[str, list[Action]]:
        index: dict[str, list[Action]] = {}
        for action in self.actions.values():
            for path in action.reads:
                index.setdefault(path, []).append(action)
        return index

    def shared_outputs(self) -> set[str]:
        """Return the files that several actions write. Each holds only the last writer's output."""
        writers = Counter(path for action in self.actions.values() for path in action.outputs)
        return {path for path, count in writers.items() if count > 1}

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_readers"}


@dataclass(frozen=True)
class Built:
    """What is known of a finished build, besides the observation."""

    wheel: Path
    sources: Mapping[str, Content]
    """The content of each source before the build, by absolute path."""
    backend_only_copies: bool
    """The backend runs no project code, so it reads a shipped file only to copy it."""


def make_record(seen: Observation, built: Built, last: Record) -> Record:
    """Merge this build's actions with those of `last`, whose results are still in the folder.

    `last` is empty after a clean build.
    """
    record = Record(
        actions=dict(last.actions),
        commands={**last.commands, **seen.commands},
        early_commands=last.early_commands | seen.early_commands,
        script_files={path for path, writer in seen.writers.items() if not writer.is_native},
        script_folders=seen.script_folders,
        altered={path for path, old in built.sources.items() if stamp(path) != old.stamp},
    )
    for key, action in seen.actions.items():
        _drop_own_files(action, built.sources)
        action.command = variable_names(action.command)
        record.actions[key] = _merged(last.actions[key], action) if key in last.actions else action
    known = {**last.contents, **built.sources}
    read = {path for a in record.actions.values() if a.is_native for path in a.reads}
    for path in read | record.altered:
        content = _content(path, known.get(path), scripted=path in record.script_files)
        if content.digest or path in built.sources:
            record.contents[path] = content
    _find_copies(record, built)
    return record


def _drop_own_files(action: Action, sources: Mapping[str, Content]) -> None:
    """Do not count a file as an action's input if the action wrote that file itself."""
    if action.is_native:
        for path in action.outputs.intersection(action.reads).difference(sources):
            del action.reads[path]


def _merged(old: Action, new: Action) -> Action:
    """Merge two runs of an action.

    A compile depends only on its latest run. Any other program may have cached what it read before.
    """
    if new.role is Role.COMPILE:
        return old if new.is_up_to_date else new
    return replace(
        new,
        reads=old.reads | new.reads if new.is_native else _lasting(old.reads) | new.reads,
        command=variable_names(f"{old.command} {new.command}"),
        looks=old.looks | new.looks,
        lists=old.lists | new.lists,
        outside=old.outside | new.outside,
        outputs={path for path in old.outputs if os.path.lexists(path)} | new.outputs,
        starts_compiles=old.starts_compiles or new.starts_compiles,
        is_query=old.is_query and new.is_query,
    )


def _lasting(reads: Counter[str]) -> Counter[str]:
    """Drop reads in /tmp. The backend reads thousands of files there, with new names each build."""
    return Counter({path: count for path, count in reads.items() if not path.startswith("/tmp/")})


def _content(path: str, known: Content | None, *, scripted: bool) -> Content:
    now = stamp(path)
    if known and known.stamp == now:
        return known
    try:
        status = os.lstat(path)
    except OSError:
        return Content("", "")
    if not stat.S_ISREG(status.st_mode):
        return Content("", "")
    if scripted and path.endswith(f"/{_CMAKE_INIT}"):
        text = _VERSION_LINES.sub("", without_temporary_names(os.fsdecode(Path(path).read_bytes())))
        return Content(now, content_id(hashlib.sha256(os.fsencode(text)).digest()))
    return Content(now, digest_of(path))


def digest_of(path: str) -> str:
    return content_id(file_digest(Path(path)))


def _find_copies(record: Record, built: Built) -> None:
    """Record the files that were only copied: opened once, and in the wheel byte for byte."""
    names, metadata = _read_wheel(built.wheel)
    record.shipped = {
        _VERSIONED_FOLDER.sub(r"\1", name): digest for digest in names for name in names[digest]
    }
    opens: Counter[str] = Counter()
    by_backend: set[str] = set()
    for action in record.actions.values():
        if action.role is Role.BACKEND:
            by_backend.update(action.reads)
        if action.role is Role.BACKEND and built.backend_only_copies:
            opens.update(action.reads.keys())
        elif action.role is not Role.COMPILE and not action.only_asks_git:
            opens.update(action.reads)
    for path, count in opens.items():
        if content := built.sources.get(path) or record.contents.get(path):
            if count == 1 and content.digest in names:
                record.copied.add(path)
                if built.backend_only_copies and _is_read_once_by_backend(path, record):
                    # A backend may rewrite scripts, but those are in .data and so match no path.
                    fitting = [name for name in names[content.digest] if path.endswith(f"/{name}")]
                    record.members.update({path: fitting[0]} if len(fitting) == 1 else {})
            elif path in by_backend and path in built.sources and _is_part(Path(path), metadata):
                record.described.add(path)


def _is_read_once_by_backend(path: str, record: Record) -> bool:
    return [(action.role, action.reads[path]) for action in record.readers(path)] == [
        (Role.BACKEND, 1)
    ]


def _is_part(path: Path, metadata: bytes) -> bool:
    if not path.is_file() or path.stat().st_size > _LONGEST_TEXT:
        return False
    text = path.read_bytes().replace(b"\r\n", b"\n").strip()
    return bool(text) and text in metadata


def _read_wheel(wheel: Path) -> tuple[dict[str, list[str]], bytes]:
    """Return the names of the wheel's members by digest, and the description in its METADATA."""
    with zipfile.ZipFile(wheel) as archive:

        def info_file(name: str) -> bytes:
            pattern = re.compile(rf"[^/]+\.dist-info/{name}")
            return b"".join(map(archive.read, filter(pattern.fullmatch, archive.namelist())))

        rows = csv.reader(info_file("RECORD").decode(errors="replace").splitlines())
        names: dict[str, list[str]] = {}
        for row in rows:
            if found := re.fullmatch(r"sha256=([\w-]{43})", "".join(row[1:2])):
                digest = content_id(base64.urlsafe_b64decode(f"{found[1]}="))
                names.setdefault(digest, []).append(row[0])
        return names, info_file("METADATA").replace(b"\r\n", b"\n").partition(b"\n\n")[2]
