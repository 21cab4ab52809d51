"""Change an environment by renames alone, so that every step can be taken back.

A rename also leaves a process that has the old module loaded with the file that it has mapped.
"""

import csv
import glob
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from vbuild.commands.install.environment import Environment
from vbuild.common.protocol.files import remove
from vbuild.core.errors import BuildError
from vbuild.core.host.flock import LockFile

_UNDO_PROGRAM = Path(__file__).with_name("undo_program.py")


def name_of(metadata: Path) -> str:
    """Return the distribution's name for a `.dist-info`, an `.egg-info` or an `.egg-link`."""
    return canonicalize_name(re.split(r"-\d", metadata.stem)[0])


def read_record(dist_info: Path) -> list[list[str]]:
    with (dist_info / "RECORD").open(encoding="utf-8", newline="") as file:
        return [row for row in csv.reader(file) if row]


def write_record(dist_info: Path, rows: list[list[str]]) -> None:
    with (dist_info / "RECORD").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def set_origin(dist_info: Path, folder: Path | None, *, editable: bool = False) -> None:
    """`pip freeze` would name the wheel's temporary file. Make it name the folder, or a version."""
    name = f"{dist_info.name}/direct_url.json"
    rows = [row for row in read_record(dist_info) if row[0] != name]
    (dist_info.parent / name).unlink(missing_ok=True)
    if folder:
        origin = {"url": folder.as_uri(), "dir_info": {"editable": editable}}
        (dist_info.parent / name).write_text(json.dumps(origin))
        rows.append([name, "", ""])
    write_record(dist_info, rows)


@contextmanager
def changing(env: Environment) -> Iterator["Change"]:
    """Unless the block ends normally, the environment is put back as it was."""
    folder = env.prefix / ".vbuild-install"
    with LockFile(env.prefix, create=False) as mutex:
        mutex.lock()
        remove(folder)
        folder.mkdir()
        # Its own session keeps Ctrl-C from it, and it holds the lock until it has finished.
        undoer = subprocess.Popen(
            [sys.executable, "-ISc", _UNDO_PROGRAM.read_text("utf-8"), folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
            pass_fds=[mutex.descriptor],
        )
        try:
            yield Change(env, folder, lambda line: print(line, file=undoer.stdin, flush=True))
            print(file=undoer.stdin)
        finally:
            undoer.communicate()


class Change:
    def __init__(self, env: Environment, folder: Path, tell_undoer: Callable[[str], None]) -> None:
        self._env, self._folder, self._tell_undoer = env, folder, tell_undoer
        self._numbers = itertools.count()

    def new_stage(self) -> Path:
        """Return an empty folder on the environment's file system, to unpack packages into."""
        (stage := self._folder / f"stage-{next(self._numbers)}").mkdir()
        return stage

    def remove_replaced(self, stage: Path) -> None:
        """Uninstall each distribution of which `stage` has a release."""
        names = {name_of(path) for path in stage.glob("lib*/*/site-packages/*.dist-info")}
        patterns = ("*.dist-info", "*.egg-info", "*.egg-link")
        installed = [p for site in self._env.sites for one in patterns for p in site.glob(one)]
        for metadata in installed:
            if name_of(metadata) in names:
                self._uninstall(metadata)

    def add(self, stage: Path) -> None:
        self._merge(stage, self._env.prefix)

    def _uninstall(self, metadata: Path) -> None:
        if not (metadata / "RECORD").is_file():
            raise BuildError(
                f"{metadata} has no list of its files, so it cannot be replaced",
                hint="Remove that package with the tool that installed it.",
            )
        listed = (Path(os.path.normpath(metadata.parent / r[0])) for r in read_record(metadata))
        tops = (self._env.prefix, *self._env.sites)
        inside = tuple(f"{top}/" for top in tops)
        paths = [path for path in listed if str(path).startswith(inside)]
        parents = {folder for path in {p.parent for p in paths} for folder in (path, *path.parents)}
        folders = {folder for folder in parents - {*tops} if str(folder).startswith(inside)}
        for folder in folders:
            self._check_not_linked(folder)
        self._set_aside(metadata)
        for path in paths:
            if path.is_symlink() or path.is_file():
                self._set_aside(path)
                for compiled in _bytecode_of(path):
                    self._set_aside(compiled)
        # An empty folder would still import, as a namespace package.
        for folder in sorted(folders, reverse=True):
            with suppress(FileNotFoundError):
                if {path.name for path in folder.iterdir()} <= {"__pycache__"}:
                    self._set_aside(folder)

    def _merge(self, folder: Path, into: Path) -> None:
        for new in list(folder.iterdir()):
            old = into / new.name
            if new.is_dir() and not new.is_symlink() and old.is_dir():
                self._check_not_linked(old)
                self._merge(new, old)
                continue
            if os.path.lexists(old):
                self._set_aside(old)
            self._move(new, old)

    def _check_not_linked(self, folder: Path) -> None:
        """A link in site-packages may lead into a checkout, whose files must not be replaced."""
        if folder.is_symlink() and any(
            map(folder.parent.resolve().is_relative_to, self._env.sites)
        ):
            raise BuildError(
                f"{folder} is a link, so the install would change {folder.resolve()}",
                hint="Remove the link. Nothing was installed.",
            )

    def _set_aside(self, path: Path) -> None:
        self._move(path, self._folder / str(next(self._numbers)))

    def _move(self, old: Path, new: Path) -> None:
        self._tell_undoer(json.dumps([str(old), str(new)]))
        shutil.move(old, new)


def _bytecode_of(path: Path) -> list[Path]:
    if path.suffix != ".py":
        return []
    return list((path.parent / "__pycache__").glob(f"{glob.escape(path.stem)}.*.pyc"))
