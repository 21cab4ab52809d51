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
        self._tops, self._is_mirrored = tops, False
        self._state: dict[str, Any] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, _: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in self._tops:
            return None
        from importlib.machinery import PathFinder

        if not self._state:
            with open(_STATE, "rb") as file:
                self._state = marshal.loads(file.read())
        # The checkout may be on the path, as the current folder. Its copy lacks the built files.
        search = [one for one in path or sys.path if not _has_sources(one, self._state)]
        spec = PathFinder.find_spec(name, search)
        is_of_another_project = spec and spec.origin and not spec.origin.startswith(_SITE)
        if is_of_another_project:
            return None
        if not self._is_mirrored or (not spec and _is_in_checkout(name, self._state)):
            _mirror_all(self._state)
            if not self._is_mirrored:
                _say_if_stale(self._state)
            self._is_mirrored = True
            PathFinder.invalidate_caches()
            spec = PathFinder.find_spec(name, search)
        elif spec and (source := self._state["copies"].get(str(spec.origin)[len(_SITE) + 1 :])):
            _attempt(_copy, source, spec.origin)
        # A namespace package has parts elsewhere, which Python's own search finds.
        return spec if spec and spec.loader else None


def _has_sources(folder: str, state: dict[str, Any]) -> bool:
    return not str(folder).startswith(_SITE) and os.path.realpath(folder) in state["parents"]


def _say_if_stale(state: dict[str, Any]) -> None:
    if changed := _first_changed(state):
        news = f"{state['name']}: {changed} has changed since the build."
        print(f"{news} To rebuild, run: {state['command']}", file=sys.stderr)


def _is_in_checkout(name: str, state: dict[str, Any]) -> bool:
    """Whether a module that was not found has been created since this process began."""
    way = name.replace(".", "/")
    folders = [
        (top, source) for top, source in state["folders"].items() if way.startswith(top + "/")
    ]
    paths = (source + way[len(top) :] + end for top, source in folders for end in ("", ".py"))
    return any(map(os.path.exists, paths))


def _mirror_all(state: dict[str, Any]) -> None:
    if not os.path.isdir(state["checkout"]):
        raise ImportError(
            f"{state['name']} is an editable install of {state['checkout']}, which is gone. "
            "Run `vbuild install -e` where it is now."
        )
    folders = state["folders"]
    links = [link for folder in folders for link in _mirror(folder, folders[folder], folders)]
    if links:
        _attempt(_record, f"{_SITE}/{state['dist_info']}/RECORD", links)
    for name, source in state["copies"].items():
        _attempt(_copy, source, f"{_SITE}/{name}")


def _record(path: str, links: list[str]) -> None:
    """An uninstall removes what RECORD lists."""
    import csv

    with open(path, "a", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows((link, "", "") for link in links)


def _attempt(action: Any, *arguments: object) -> None:
    """Another process may be doing the same, and the environment may be read-only."""
    try:
        action(*arguments)
    except (OSError, UnicodeError):
        return


def _entries(folder: str) -> dict[str, os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return {entry.name: entry for entry in entries if entry.name != "__pycache__"}
    except OSError:
        return {}


def _mirror(
    folder: str, source: str, others: dict[str, str], above: tuple[int, ...] = ()
) -> list[str]:
    """Link each new file of `source`, remove the link of each that is gone, and return the new.

    No folder is ever linked, because an installer would write and delete through that link.
    `above` has the inodes of the linked folders of the checkout that have led here.
    """
    place, links = f"{_SITE}/{folder}", []
    here, there = _entries(place), _entries(source)
    if "pyvenv.cfg" in there or "conda-meta" in there:
        there = {}
    wanted = {name for name, entry in there.items() if entry.is_dir() and name[0] != "."}
    for name in (here.keys() - there.keys()) | (here.keys() & wanted):
        if here[name].is_symlink() and not os.path.isfile(here[name].path):
            _attempt(os.unlink, here.pop(name).path)
    for name in there.keys() - here.keys():
        # A module that an earlier build left in the checkout would hide the wheel's.
        if there[name].is_file() and not (name.endswith((".so", ".pyc")) or ".so." in name):
            _attempt(os.makedirs, place, 0o777, True)
            _attempt(os.symlink, f"{source}/{name}", f"{place}/{name}")
            links.append(f"{folder}/{name}")
    made = {name for name, entry in here.items() if entry.is_dir(follow_symlinks=False)}
    for name in made | (wanted - here.keys()):
        link = (there[name].inode(),) if name in there and there[name].is_symlink() else ()
        if f"{folder}/{name}" not in others and not (link and link[0] in above):
            links += _mirror(f"{folder}/{name}", f"{source}/{name}", others, above + link)
            if name not in there and not _entries(f"{place}/{name}"):
                import shutil

                shutil.rmtree(f"{place}/{name}", ignore_errors=True)
    return links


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
        path = name if name[0] == "/" else f"{state['checkout']}/{name}"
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
