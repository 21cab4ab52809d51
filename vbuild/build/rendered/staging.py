"""The build contexts that the engine is given, put together outside the source tree.

BuildKit takes a file of the same size and modification time for the same file. So each one here
is either newly written, or named by its content.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from vbuild.host import state
from vbuild.host.flock import LockFile
from vbuild.project.context import Context
from vbuild.project.packs import write_packs
from vbuild.protocol import files
from vbuild.protocol.settings import EXTRA_SOURCES, StepSettings, write_settings
from vbuild.render import layout
from vbuild.render.programs import render_programs


def stage_programs(folder: Path) -> None:
    folder.mkdir()
    files.write_entry(folder, layout.PROGRAMS_FILE, files.PLAIN, render_programs().encode())


def stage_sources(context: Context, folder: Path, warn: Callable[[str], None]) -> None:
    packs = folder / files.PACKS
    packs.mkdir(parents=True)
    packs.chmod(0o755)
    store = state.folder("sources", state.key(context.folder))
    with LockFile(store) as mutex:
        mutex.lock()
        os.utime(store)
        write_packs(context, store, packs, warn)


def stage_settings(
    settings: StepSettings, folder: Path, root: Path, extra_sources: Iterable[str] = ()
) -> None:
    """`extra_sources` are files under `root` that this stage gets besides the archives."""
    write_settings(settings, folder, send_events=True)
    for name in extra_sources:
        path = f"{settings.folder}/{EXTRA_SOURCES}/{name}"
        files.copy_entry(root / name, folder, path)


def stage_named_files(
    context: Context, setup_files: Iterable[str], patterns: Iterable[str], folder: Path
) -> None:
    """Fill the main context, with the files of "setup" and those that templates read.

    `patterns` are the paths in templates' COPY and mount flags. They match only sources.
    """
    folder.mkdir(parents=True)
    for pattern in set(patterns):
        for name, source in _matches(context, pattern):
            if (path := context.folder / source).is_symlink() or path.is_file():
                files.copy_entry(path, folder, name)
    for name in setup_files:
        _copy(context.folder, name, folder)
    # An image's layers must not depend on this user's umask.
    for inner, _, _ in os.walk(folder):
        Path(inner).chmod(0o755)


def _matches(context: Context, pattern: str) -> Iterator[tuple[str, str]]:
    """Each path to stage for a pattern, with the source that it gets its content from."""
    root = context.folder.resolve()
    found = [root] if pattern == "." else root.glob(re.sub(r"\*+", "*", pattern))
    for path in found:
        # As COPY does, this follows a link that is named.
        name, real = os.path.relpath(path, root), os.path.relpath(path.resolve(), root)
        for source in context.files:
            if real == "." or f"{source}/".startswith(f"{real}/"):
                yield os.path.normpath(f"{name}/{os.path.relpath(source, real)}"), source


def _copy(root: Path, name: str, folder: Path) -> None:
    """As COPY does: a link that is named is followed, and one inside a folder is kept."""
    path = (root / name).resolve()
    if not path.is_dir():
        files.copy_entry(path, folder, name)
        return
    (folder / name).mkdir(parents=True, exist_ok=True)
    for inner in files.walk(path, (".git", "__pycache__")):
        files.copy_entry(path / inner, folder / name, inner)
