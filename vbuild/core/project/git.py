"""What git knows about a source tree: its repositories, their files, and which have changed."""

import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from vbuild.common.protocol.checkout import GITLINK, HOOK_VARIABLES, IndexEntry, parse_index
from vbuild.core.errors import InputError


@dataclass
class Repository:
    """The state of one work tree: a checkout, or one of its submodules."""

    folder: Path
    prefix: str
    """Its folder's path in the outermost repository: "" or, say, "third_party/cutlass/"."""
    index: list[IndexEntry]
    head: str = ""
    """Empty before the first commit."""
    branch: str = ""
    """Empty if HEAD is detached."""
    changed: dict[str, list[str]] = field(default_factory=dict)
    """Each tracked path that differs from HEAD, with the ids of its blobs in HEAD and the index."""
    untracked: list[str] = field(default_factory=list)
    """The paths that git does not ignore. That of another repository ends with a slash."""

    @property
    def submodules(self) -> list[str]:
        return [entry.path for entry in self.index if entry.mode == GITLINK]


def git(folder: Path, *arguments: str, may_fail: bool = False) -> str | None:
    said = git_bytes(folder, *arguments, may_fail=may_fail)
    return None if said is None else os.fsdecode(said)


def git_bytes(
    folder: Path, *arguments: str, may_fail: bool = False, stdin: str = ""
) -> bytes | None:
    env = {name: value for name, value in os.environ.items() if name not in HOOK_VARIABLES}
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(command, input=os.fsencode(stdin), capture_output=True, env=env)
    except FileNotFoundError as error:
        raise InputError(
            "is in a git checkout, but git is not installed", where=str(folder), hint="Install git."
        ) from error
    if done.returncode and not may_fail:
        problem = os.fsdecode(done.stderr).strip().replace("\n", "\n  ")
        raise InputError(f"git {arguments[0]} failed", where=str(folder), hint=problem)
    return None if done.returncode else done.stdout


def top_of(folder: Path) -> Path:
    """Return the top of the checkout that holds a folder, or else the folder itself."""
    return next((path for path in (folder, *folder.parents) if (path / ".git").exists()), folder)


def in_git(folder: Path) -> bool:
    """Whether a folder is in a git checkout. An ignored one, such as an unpacked sdist, is not."""
    if (folder / ".git").exists():
        return True
    if not any((parent / ".git").exists() for parent in folder.resolve().parents):
        return False
    return git(folder, "check-ignore", "-q", ".", may_fail=True) is None


def locate(folder: Path) -> tuple[Path, str]:
    """Return the top of the checkout, and the folder's prefix in it, such as "python/"."""
    if (folder / ".git").exists():
        return folder, ""
    said = git(folder, "rev-parse", "--show-toplevel", "--show-prefix") or ""
    top, prefix, _ = said.split("\n")
    return Path(top), prefix


def read_repositories(top: Path, within: str, prefix: str = "") -> Iterator[Repository]:
    """Yield the repository at `top`, and then every other one under the prefix `within`."""
    index = parse_index(git(top, "ls-files", "-z", "--stage") or "")
    repository = Repository(top, prefix, index)
    if within:
        _read_status(repository, "-uall", "--", f":(literal){within}")
        # A change anywhere in the checkout makes `git describe --dirty` say so.
        _read_status(repository, "-uno")
    else:
        _read_status(repository, "-uall")
    yield repository
    nested = [name.removesuffix("/") for name in repository.untracked if name.endswith("/")]
    for name in dict.fromkeys([*repository.submodules, *nested]):
        if name.startswith(within) and (top / name / ".git").exists():
            yield from read_repositories(top / name, "", f"{prefix}{name}/")


def _read_status(repository: Repository, *arguments: str) -> None:
    options = ("-z", "--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames")
    for line in (git(repository.folder, "status", *options, *arguments) or "").split("\0")[:-1]:
        if line.startswith("# branch.oid ") and "(initial)" not in line:
            repository.head = line.split()[2]
        elif line.startswith("# branch.head ") and "(detached)" not in line:
            repository.branch = line.split()[2]
        elif line.startswith("? "):
            repository.untracked.append(line[2:])
        elif line.startswith(("1 ", "u ")):
            # An unmerged path has one more mode and one more blob.
            *fields, path = line.split(" ", 8 if line[0] == "1" else 10)
            ids = fields[6:] if line[0] == "1" else fields[7:]
            is_submodule = fields[2].startswith("S")
            repository.changed[path] = [] if is_submodule else [id for id in ids if id.strip("0")]


def submodule_settings(repository: Repository) -> dict[str, dict[str, str]]:
    """Return each submodule's keys in .gitmodules, and its "name", by its path."""
    if not repository.submodules:
        return {}
    listed = git(repository.folder, "config", "-z", "--file=.gitmodules", "--list", may_fail=True)
    sections: dict[str, dict[str, str]] = {}
    for line in (listed or "").split("\0")[:-1]:
        variable, _, value = line.partition("\n")
        name, _, key = variable.removeprefix("submodule.").rpartition(".")
        sections.setdefault(name, {"name": name})[key] = value
    return {keys["path"]: keys for keys in sections.values() if "path" in keys}


def origin_address(folder: Path) -> str:
    """Return the web URL of the remote `origin`, which is the same over SSH and over HTTPS."""
    return web_address(git(folder, "remote", "get-url", "origin", may_fail=True) or "")


def web_address(url: str) -> str:
    """Convert a git remote to a web URL without a login. Return "" for a local path."""
    found = re.fullmatch(
        r"(?:(\w[\w+]*)://(?:[^/]*@)?([^/]+)/|[^/@]+@([^/:]+):)([^?#]*).*", url.strip()
    )
    if not found:
        return ""
    scheme, host, path = found[1], found[2] or found[3], found[4].removesuffix(".git")
    if scheme not in ("http", "https"):
        scheme, host = "https", host.partition(":")[0]
    return f"{scheme}://{host}/{path}"
