"""All that the engine is given, put together outside the source tree.

BuildKit takes a file of the same size and modification time for the same file. So each one here
is either newly written, or named by its content.
"""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from vbuild.host import state
from vbuild.host.flock import LockFile
from vbuild.project.context import Context
from vbuild.project.packs import write_packs
from vbuild.render import step_files
from vbuild.steps import sources


def stage_steps(folder: Path) -> None:
    folder.mkdir()
    for name, text in step_files().items():
        sources.write_entry(folder, name, sources.PLAIN, text.encode())


def stage_sources(
    context: Context, setup_files: Iterable[str], folder: Path, warn: Callable[[str], None]
) -> None:
    packs = folder / sources.PACKS
    packs.mkdir(parents=True)
    store = state.folder("sources", state.key(context.folder))
    with LockFile(store) as mutex:
        mutex.lock()
        os.utime(store)
        write_packs(context, store, packs, warn)
    for name in setup_files:
        _copy(context.folder, name, folder)
    # An image's layers must not depend on this user's umask.
    for path, _, _ in os.walk(folder):
        Path(path).chmod(0o755)


def _copy(root: Path, name: str, folder: Path) -> None:
    """As COPY does: a link that is named is followed, and one inside a folder is kept."""
    path = (root / name).resolve()
    if not path.is_dir():
        sources.write_entry(folder, name, *sources.read_entry(path))
        return
    (folder / name).mkdir(parents=True, exist_ok=True)
    for inner in sources.walk(path, (".git", "__pycache__")):
        sources.write_entry(folder / name, inner, *sources.read_entry(path / inner))
