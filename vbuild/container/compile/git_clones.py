"""A `git` wrapper that keeps the clones of FetchContent and meson: `git_clones GIT ARGUMENT...`.

A clone is kept by the commit that its caller wants. That is not an argument of `git clone`, but the
caller has just read it from a file, and the session knows which: see observing.py. Every other call
goes to git unchanged.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from vbuild.common.protocol.files import remove, short_digest
from vbuild.container.compile.downloads import CLONES, ENTRY_FILE
from vbuild.container.observe import trace

COMMIT = r"[0-9a-f]{40}|[0-9a-f]{64}"
# The request's lines are a file for the answer, the URL and the folder.
REQUEST = "clone/"
SCRIPTS = ("-gitclone.cmake", ".wrap")


def wanted_revision(name: str, text: str, url: str, folder: str) -> str | None:
    """Return what a CMake script or a wrap file checks out after it clones `url` into `folder`."""
    if name.endswith(".wrap"):
        keys = dict(re.findall(r"^(\w+)\s*=\s*(.*?)\s*$", text, re.MULTILINE))
        is_it = keys.get("url") == url and keys.get("directory", name[:-5]) == folder
        return keys.get("revision") if is_it else None
    found = re.search(r'checkout "([^"]+)"', text) if f'"{url}" "{folder}"' in text else None
    return found[1] if found else None


def _ask_session(url: str, folder: str) -> list[str]:
    """Return the wanted object's id, and the tag or branch if it was named by one."""
    answer = Path(os.environ["VBUILD_SCRATCH"], f"clone-{os.urandom(8).hex()}")
    trace.request(f"{REQUEST}{answer}\n{url}\n{folder}")
    return answer.read_text().split() if answer.exists() else []


def _copy(source: Path, copy: Path) -> None:
    shutil.copytree(source, copy, symlinks=True, dirs_exist_ok=True, copy_function=shutil.copy)


def _store(source: Path, entry: Path) -> None:
    draft = CLONES / f"draft-{os.getpid()}"
    remove(draft)
    _copy(source, draft)
    remove(entry)
    draft.rename(entry)
    os.utime(entry)


def _through_store(command: list[str], identity: list[str], wanted: list[str], clone: Path) -> int:
    """Fill `clone`: from the store, or by running `command` and storing the result."""
    entry = CLONES / short_digest("\0".join([*wanted, *identity]))
    if entry.is_dir():
        _copy(entry, clone)
        os.utime(entry)
        return 0
    if status := subprocess.run(command).returncode:
        return status
    # A branch may have moved since it was resolved.
    name = wanted[-1].replace("refs/heads/", "refs/remotes/origin/", 1)
    resolve = [command[0], "-C", str(clone), "rev-parse", "-q", "--verify", f"{name}^{{object}}"]
    if subprocess.run(resolve, capture_output=True).stdout.split() == [wanted[0].encode()]:
        (clone / ENTRY_FILE).write_text(entry.name)
        _store(clone, entry)
    return 0


def _update_submodules(command: list[str]) -> int:
    """Update the submodules and cache .git/modules, where git finds them the next time.

    This is safe because a commit pins its submodules too.
    """
    status = subprocess.run(command).returncode
    entry, modules = CLONES / Path(ENTRY_FILE).read_text(), Path(".git/modules")
    if not status and modules.is_dir() and entry.is_dir() and not (entry / modules).exists():
        _store(modules, entry / modules)
    return status


def main() -> int:
    command = git, *arguments = sys.argv[1:]
    if "clone" in arguments[:-2] and (wanted := _ask_session(*arguments[-2:])):
        return _through_store(command, arguments, wanted, Path(arguments[-1]))
    # meson makes a shallow clone by fetching one commit into an empty repository.
    is_empty = Path(".git/config").is_file() and not any(Path(".git/objects").glob("*/*"))
    if "fetch" in arguments and re.fullmatch(COMMIT, arguments[-1]) and is_empty:
        if [*Path().iterdir()] == [Path(".git")]:
            identity = [*arguments, Path(".git/config").read_text(errors="replace")]
            return _through_store(command, identity, arguments[-1:], Path())
    elif {"submodule", "update"} <= {*arguments} and Path(ENTRY_FILE).is_file():
        return _update_submodules(command)
    return os.execv(git, ["git", *arguments])
