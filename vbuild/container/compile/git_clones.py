"""A `git` wrapper that caches clones pinned to a commit: `git_clones GIT ARGUMENT...`.

The commit is not an argument of `git clone`. But FetchContent and meson have just read it from a
file, and the observer's log shows which file. Every other call goes to git unchanged.
"""

import mmap
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from vbuild.container.compile.downloads import CLONES
from vbuild.container.observe import trace
from vbuild.protocol.files import remove, short_digest

_COMMIT = r"([0-9a-f]{40}|[0-9a-f]{64})"
# This file in a clone's .git holds the name of the clone's entry in CLONES.
_ENTRY_FILE = "vbuild-entry"


def _files_of_caller(log: str) -> Iterator[Path]:
    trace.flush()
    read = rb"\0r%d\0[^\0]*\0([^\0]*(?:-gitclone\.cmake|\.wrap))(?=\0)" % os.getppid()
    with Path(log).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as events:
        paths = {Path(os.fsdecode(found)) for found in re.findall(read, events)}
    yield from filter(Path.is_file, paths)


def pinned_commit(name: str, text: str, url: str, folder: str) -> str | None:
    """Return the commit that a CMake script or wrap file pins for cloning `url` into `folder`."""
    if name.endswith(".wrap"):
        keys = dict(re.findall(r"^(\w+)\s*=\s*(.*?)\s*$", text, re.MULTILINE))
        is_it = keys.get("url") == url and keys.get("directory", name[:-5]) == folder
        found = re.fullmatch(_COMMIT, keys.get("revision", "")) if is_it else None
    else:
        found = re.search(rf'checkout "{_COMMIT}"', text) if f'"{url}" "{folder}"' in text else None
    return found[1] if found else None


def _copy(source: Path, copy: Path) -> None:
    shutil.copytree(source, copy, symlinks=True, dirs_exist_ok=True, copy_function=_link_or_copy)


def _link_or_copy(source: str, copy: str) -> None:
    """Copy a file, or hard-link it if it is a git object, which git never changes in place."""
    Path(copy).unlink(missing_ok=True)
    if "/objects/" in source and "/.git/" in f"{source}{copy}":
        with suppress(OSError):
            os.link(source, copy)
            return
    shutil.copy(source, copy)


def _store(source: Path, entry: Path) -> None:
    draft = CLONES / f"draft-{os.getpid()}"
    remove(draft)
    _copy(source, draft)
    remove(entry)
    draft.rename(entry)
    os.utime(entry)


def _through_store(command: list[str], identity: list[str], commit: str, clone: Path) -> int:
    """Fill `clone` with the commit: from the cache, or by running `command` and caching that."""
    entry = CLONES / short_digest("\0".join([commit, *identity]))
    if entry.is_dir():
        _copy(entry, clone)
        os.utime(entry)
        return 0
    status = subprocess.run(command).returncode
    has_commit = [command[0], "-C", str(clone), "cat-file", "-e", commit]
    if not status and not subprocess.run(has_commit, capture_output=True).returncode:
        (clone / ".git" / _ENTRY_FILE).write_text(entry.name)
        _store(clone, entry)
    return status


def _update_submodules(command: list[str]) -> int:
    """Update the submodules and cache .git/modules, where git finds them the next time.

    This is safe because a commit pins its submodules too.
    """
    status = subprocess.run(command).returncode
    entry, modules = CLONES / Path(".git", _ENTRY_FILE).read_text(), Path(".git/modules")
    if not status and modules.is_dir() and entry.is_dir() and not (entry / modules).exists():
        _store(modules, entry / modules)
    return status


def main() -> int:
    command = git, *arguments = sys.argv[1:]
    log = os.environ.get(trace.LOG_VARIABLE)
    if log and "clone" in arguments[:-2]:
        url, folder = arguments[-2:]
        for path in _files_of_caller(log):
            if commit := pinned_commit(path.name, path.read_text(errors="replace"), url, folder):
                return _through_store(command, arguments, commit, Path(folder))
    # meson makes a shallow clone by fetching one commit into an empty repository.
    is_empty = Path(".git/config").is_file() and not any(Path(".git/objects").glob("*/*"))
    if "fetch" in arguments and re.fullmatch(_COMMIT, arguments[-1]) and is_empty:
        if [*Path().iterdir()] == [Path(".git")]:
            identity = [*arguments, Path(".git/config").read_text(errors="replace")]
            return _through_store(command, identity, arguments[-1], Path())
    elif {"submodule", "update"} <= {*arguments} and Path(".git", _ENTRY_FILE).is_file():
        return _update_submodules(command)
    return os.execv(git, ["git", *arguments])
