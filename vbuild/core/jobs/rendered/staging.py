"""Assemble the build contexts outside the source tree.

BuildKit assumes that a file is unchanged if its size and modification time are. So each file here
is either newly written or named by its content.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from vbuild.common.protocol import files
from vbuild.common.protocol.checkout import OBJECTS
from vbuild.core.errors import InputError
from vbuild.core.host import state
from vbuild.core.host.flock import LockFile
from vbuild.core.project.checkout import write_checkout
from vbuild.core.project.context import Context, is_private
from vbuild.core.project.source_archives import write_packs
from vbuild.core.text import shown


def stage_sources(
    store_name: str, context: Context, folder: Path, warn: Callable[[str], None]
) -> None:
    """`store_name` is the same for each build of these sources, which can then reuse archives."""
    packs = folder / files.PACKS
    packs.mkdir(parents=True)
    packs.chmod(0o755)
    store = state.folder("sources", store_name)
    with LockFile(store) as mutex:
        mutex.lock()
        os.utime(store)
        write_packs(context, store, packs, warn)


def stage_checkout(store_name: str, context: Context, unchanged: set[str], folder: Path) -> None:
    store = state.folder("sources", f"{store_name}-git")
    with LockFile(store) as mutex:
        mutex.lock()
        os.utime(store)
        write_checkout(context, unchanged, store, folder)


def stage_named_files(
    context: Context, setup_files: Iterable[str], patterns: Iterable[str], folder: Path
) -> None:
    """Fill the main context with the files that "setup" names and those that templates read.

    `patterns` are the paths in the templates' COPY and mount flags. They match only source files.
    """
    folder.mkdir(parents=True)
    for pattern in set(patterns):
        for name, source in _matches(context, pattern):
            if (path := context.folder / source).is_symlink() or path.is_file():
                files.copy_entry(path, folder, name)
    for name in setup_files:
        _copy(context, name, folder)
    # An image's layers must not depend on this user's umask.
    for inner, _, _ in os.walk(folder):
        Path(inner).chmod(0o755)


def stable_context(project: str) -> Path:
    """Return the main context's path, which is the same in every run.

    The kubernetes driver chooses its pod by that path, and each pod has caches of its own.
    """
    return state.root() / "contexts" / project / project


def use_stable_context(staged: Path, project: str) -> LockFile | None:
    """Move the main context to its stable path, and return a lock that keeps it there.

    Return None if a running build has different files there. The caller then uses `staged`.
    """
    stable, folder = stable_context(project), state.folder("contexts", project)
    os.utime(folder)
    with LockFile(folder.parent) as mutex:
        mutex.lock()
        if (in_use := LockFile(folder)).try_lock():
            files.remove(stable)
            staged.rename(stable)
        elif not stable.is_dir() or _contents(stable) != _contents(staged):
            return None
        return in_use if in_use.try_lock(shared=True) else None


def digest_of(folder: Path) -> str:
    return state.key(sorted(_contents(folder).items()))


def _contents(folder: Path) -> dict[str, object]:
    found: dict[str, object] = {
        inner.removeprefix(str(folder)): "" for inner, _, _ in os.walk(folder)
    }
    for name in files.walk(folder):
        mode, content = files.open_entry(folder / name)
        with content:
            is_named_by_content = name.startswith((f"{files.PACKS}/", f"{OBJECTS}/pack/pack-"))
            found[name] = is_named_by_content or (mode, files.stream_digest(content))
    return found


def _matches(context: Context, pattern: str) -> Iterator[tuple[str, str]]:
    """Yield each path to stage for a pattern, with the source file that provides its content."""
    root = context.folder.resolve()
    found = [root] if pattern == "." else root.glob(re.sub(r"\*+", "*", pattern))
    for path in found:
        # Like COPY, follow a symbolic link that the pattern names directly.
        name, real = os.path.relpath(path, root), os.path.relpath(path.resolve(), root)
        for source in context.files:
            if real == "." or f"{source}/".startswith(f"{real}/"):
                yield os.path.normpath(f"{name}/{os.path.relpath(source, real)}"), source


def _copy(context: Context, name: str, folder: Path) -> None:
    """Copy a path as COPY does: follow it if it is a link, but keep the links inside a folder."""
    path = (context.folder / name).resolve()
    if is_private(path, context.private):
        raise InputError(
            "is given as a secret, but the manifest would copy it into a layer",
            where=shown(context.folder / name),
            hint='Take it out of "setup.files" or "copy". A script finds it in /run/secrets.',
        )
    if not path.is_dir():
        files.copy_entry(path, folder, name)
        return
    (folder / name).mkdir(parents=True, exist_ok=True)
    for inner in files.walk(path, (".git", "__pycache__")):
        if not is_private(path / inner, context.private):
            files.copy_entry(path / inner, folder / name, inner)
