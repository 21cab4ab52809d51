"""Keep an editable install's links up to date, and say when its compiled files are stale.

`vbuild install -e` copies this file into the environment, where each Python imports it at start-up.
So it imports little, and does nothing until the package is imported.

The package's folder in site-packages has the built files, and a link for each file of the checkout.
Code that looks beside `__file__` finds both kinds, and the modules' RPATHs stay right.
"""

from __future__ import annotations

import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any

_SITE = os.path.dirname(__file__)
_STATE = os.path.splitext(__file__)[0] + ".state"
_MARSHAL_VERSION = 4


def start(*tops: str) -> None:
    """`tops` are the package's top-level modules."""
    sys.meta_path.insert(0, _Finder(tops))


def dumps(state: dict[str, Any]) -> bytes:
    return marshal.dumps(state, _MARSHAL_VERSION)


class _Finder:
    def __init__(self, tops: Sequence[str]) -> None:
        self._tops = tops
        self._state: dict[str, Any] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, _: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in self._tops:
            return None
        from importlib.machinery import PathFinder

        if not self._state:
            self._state = _refresh()
        # This comes before the current folder, where the checkout's copy lacks the built files.
        spec = PathFinder.find_spec(name, path or [_SITE])
        if not spec and path and _is_in_checkout(name, self._state):
            _mirror_all(self._state)
            PathFinder.invalidate_caches()
            spec = PathFinder.find_spec(name, path)
        # A namespace package has parts elsewhere, which Python's own search finds.
        return spec if spec and spec.loader else None


def _refresh() -> dict[str, Any]:
    with open(_STATE, "rb") as file:
        state: dict[str, Any] = marshal.loads(file.read())
    if not os.path.isdir(state["checkout"]):
        raise ImportError(
            f"{state['name']} is an editable install of {state['checkout']}, which is gone. "
            "Run `vbuild install -e` where it is now."
        )
    _mirror_all(state)
    if changed := _first_changed(state):
        print(
            f"{state['name']}: {changed} has changed since the native build. To rebuild, run: "
            f"{state['command']}",
            file=sys.stderr,
        )
    return state


def _is_in_checkout(name: str, state: dict[str, Any]) -> bool:
    """Whether a module that was not found has been created since this process began."""
    way = name.replace(".", "/")
    folders = [
        (top, source) for top, source in state["folders"].items() if way.startswith(top + "/")
    ]
    paths = (source + way[len(top) :] + end for top, source in folders for end in ("", ".py"))
    return any(map(os.path.exists, paths))


def _mirror_all(state: dict[str, Any]) -> None:
    for folder, source in state["folders"].items():
        _mirror(folder, source, state["folders"])
    for name, source in state["copies"].items():
        _attempt(_copy, source, f"{_SITE}/{name}")


def _attempt(action: Any, *arguments: object) -> None:
    """Another process may be doing the same, and the environment may be read-only."""
    try:
        action(*arguments)
    except OSError:
        return


def _entries(folder: str) -> dict[str, os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return {entry.name: entry for entry in entries if entry.name != "__pycache__"}
    except OSError:
        return {}


def _mirror(folder: str, source: str, others: dict[str, str]) -> None:
    """Link each new file of `source`, and remove the link of each that is gone."""
    place = f"{_SITE}/{folder}"
    here, there = _entries(place), _entries(source)
    folders = [name for name, entry in here.items() if entry.is_dir(follow_symlinks=False)]
    for name in there.keys() - here.keys():
        # A module that an earlier build left in the checkout would hide the wheel's.
        if name.endswith((".so", ".pyc")) or ".so." in name or name == ".git":
            continue
        # A package gets a folder of its own, so that its bytecode stays out of the checkout.
        if not there[name].is_symlink() and os.path.exists(f"{source}/{name}/__init__.py"):
            _attempt(os.mkdir, f"{place}/{name}")
            folders.append(name)
        else:
            _attempt(os.symlink, f"{source}/{name}", f"{place}/{name}")
    for name in here.keys() - there.keys():
        if here[name].is_symlink() and not os.path.exists(here[name].path):
            _attempt(os.unlink, here[name].path)
    for name in folders:
        if f"{folder}/{name}" not in others:
            _mirror(f"{folder}/{name}", f"{source}/{name}", others)
            if name not in there and not _entries(f"{place}/{name}"):
                import shutil

                shutil.rmtree(f"{place}/{name}", ignore_errors=True)


def _copy(source: str, path: str) -> None:
    """Keep a read-only copy of a module, in place of a link."""
    if not os.path.exists(source):
        os.unlink(path)
        return
    new = os.stat(source)
    if os.path.exists(path):
        old = os.lstat(path)
        if (old.st_size, old.st_mtime_ns) == (new.st_size, new.st_mtime_ns):
            return
    with open(source, "rb") as file:
        _replace(path, file.read(), 0o444)
    os.utime(path, ns=(new.st_atime_ns, new.st_mtime_ns))


def _replace(path: str, content: bytes, mode: int) -> None:
    draft = f"{path}.{os.urandom(4).hex()}"
    with open(draft, "wb") as file:
        file.write(content)
    os.chmod(draft, mode)
    os.replace(draft, path)


def _first_changed(state: dict[str, Any]) -> str | None:
    """Return an input whose content is not the build's. Only a file with a new status is read."""
    inputs, changed, has_news = state["inputs"], None, False
    for name, (digest, known) in inputs.items():
        path = f"{state['checkout']}/{name}"
        try:
            found = os.stat(path)
            status = found.st_size, found.st_mtime_ns, found.st_ctime_ns
            if status == known:
                continue
            if _hash(path).startswith(digest):
                inputs[name], has_news = (digest, status), True
                continue
        except OSError:
            pass
        changed = name
        break
    if has_news:
        _attempt(_replace, _STATE, dumps(state), 0o644)
    return changed


def _hash(path: str) -> str:
    import hashlib

    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()
