"""The context: the files that a build sees."""

import os
from dataclasses import dataclass
from pathlib import Path

from vbuild.project import git
from vbuild.protocol.files import walk


@dataclass(frozen=True)
class Context:
    folder: Path
    files: list[str]
    revision: git.Revision | None
    """None outside git."""
    empty_submodules: tuple[str, ...] = ()


def read_context(folder: Path, *outputs: Path) -> Context:
    """`outputs` are folders that vbuild writes to, which are never sources."""
    real = folder.resolve()
    inside = [os.path.relpath(path.resolve(), real) for path in outputs]
    prefixes = tuple(f"{path}/" for path in inside)

    def is_source(name: str) -> bool:
        wheel_at_top = "." in inside and "/" not in name and name.endswith(".whl")
        return not (name.startswith(prefixes) or wheel_at_top)

    if not git.in_git(folder):
        return Context(folder, sorted(filter(is_source, walk(folder, (".git",)))), None)
    revision = git.revision(folder)
    revision = git.Revision(revision.commit, list(filter(is_source, revision.changed)))
    names = sorted(set(filter(is_source, git.files(folder))))
    empty = tuple(name[:-1] for name in names if name.endswith("/"))
    return Context(folder, [name for name in names if not name.endswith("/")], revision, empty)
