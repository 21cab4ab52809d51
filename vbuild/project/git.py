"""What git knows about a source tree: its files, its commit, and whether it is clean."""

import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from vbuild.errors import InputError
from vbuild.protocol.files import walk

_GITLINK = "160000"
# git sets these while a hook runs, and they are wrong for any other repository.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")


@dataclass(frozen=True)
class Revision:
    commit: str
    changed: list[str]


def git(folder: Path, *arguments: str, may_fail: bool = False) -> str | None:
    said = git_bytes(folder, *arguments, may_fail=may_fail)
    return None if said is None else os.fsdecode(said)


def git_bytes(
    folder: Path, *arguments: str, may_fail: bool = False, stdin: str = ""
) -> bytes | None:
    env = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(command, input=stdin.encode(), capture_output=True, env=env)
    except FileNotFoundError as error:
        raise InputError(
            "is in a git checkout, but git is not installed", where=str(folder), hint="Install git."
        ) from error
    if done.returncode and not may_fail:
        problem = os.fsdecode(done.stderr).strip().replace("\n", "\n  ")
        raise InputError(f"git {arguments[0]} failed", where=str(folder), hint=problem)
    return None if done.returncode else done.stdout


def in_git(folder: Path) -> bool:
    """Whether a folder is in a git checkout. An ignored one, such as an unpacked sdist, is not."""
    if (folder / ".git").exists():
        return True
    if not any((parent / ".git").exists() for parent in folder.resolve().parents):
        return False
    return git(folder, "check-ignore", "-q", ".", may_fail=True) is None


def _listed(folder: Path, *arguments: str) -> list[str]:
    return (git(folder, *arguments) or "").split("\0")[:-1]


def files(folder: Path) -> Iterator[str]:
    """Yield the files that git tracks or does not ignore, including those in submodules.

    A deleted file may be among them. A submodule that is not checked out is listed by its path with
    a `/` at the end.
    """
    listing = _listed(folder, "ls-files", "-z", "-t", "--stage", "--others", "--exclude-standard")
    for entry in listing:
        untracked = entry.startswith("? ")
        name = entry[2:] if untracked else entry.partition("\t")[2]
        if name.endswith("/") or (not untracked and entry[2:].startswith(_GITLINK)):
            yield from _submodule_files(folder, name.rstrip("/"))
        else:
            yield name


def _submodule_files(folder: Path, name: str) -> Iterator[str]:
    inner = folder / name
    if not inner.is_dir() or not any(inner.iterdir()):
        return iter([] if _is_never_updated(folder, name) else [f"{name}/"])
    names = files(inner) if (inner / ".git").exists() else walk(inner)
    return (f"{name}/{file}" for file in names)


def _is_never_updated(folder: Path, name: str) -> bool:
    """Whether .gitmodules says `update = none`, which marks a submodule as optional."""
    top = Path((git(folder, "rev-parse", "--show-toplevel") or "").rstrip("\n"))
    listed = git(top, "config", "-z", "--file=.gitmodules", "--list", may_fail=True) or ""
    values = dict(entry.partition("\n")[::2] for entry in listed.split("\0"))
    return any(
        values.get(key.removesuffix("path") + "update") == "none"
        for key, path in values.items()
        if key.endswith(".path") and top / path == folder.resolve() / name
    )


def revision(folder: Path) -> Revision:
    """The commit, and the paths under the folder that differ from it, relative to the folder."""
    prefix = (
        "" if (folder / ".git").exists() else (git(folder, "rev-parse", "--show-prefix") or "")[:-1]
    )
    options = ("-z", "--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames", "-uall")
    commit, changed = "", []
    for entry in _listed(folder, "status", *options, "--", "."):
        if entry.startswith("# branch.oid ") and "(initial)" not in entry:
            commit = entry.split()[2]
        elif fields := {"1": 8, "u": 10, "?": 1}.get(entry[0]):
            changed.append(entry.split(" ", fields)[fields].removeprefix(prefix))
    return Revision(commit, changed)
