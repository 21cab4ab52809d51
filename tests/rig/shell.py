"""Running programs and changing files."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path


class RigError(Exception):
    """A failure whose message is all that the user needs."""


def say(message: str) -> None:
    sys.stderr.write(f"rig: {message}\n")


def run(*command: str | Path, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> str:
    """Return a command's stdout. Its output is shown only if it fails."""
    words = [str(word) for word in command]
    result = subprocess.run(
        words,
        env={**os.environ, **(env or {})},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode:
        output = result.stdout[-3000:] + result.stderr[-3000:]
        raise RigError(f"`{shlex.join(words)}` exited with {result.returncode}:\n{output}")
    return result.stdout


def remove(*paths: Path) -> None:
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def prune(folder: Path, *patterns: str) -> None:
    remove(*(path for pattern in patterns for path in folder.glob(pattern)))


def write(path: Path, text: str) -> None:
    _make_room(path)
    path.write_text(text)


def copy(source: Path, path: Path) -> None:
    _make_room(path)
    shutil.copy2(source, path)


def link(path: Path, target: str | Path) -> None:
    """Make `path` a symbolic link. One that is already right is left alone: it may be in use."""
    if not (path.is_symlink() and path.readlink() == Path(target)):
        _make_room(path)
        path.symlink_to(target)


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _make_room(path: Path) -> None:
    # Never write through an old file, which may be a link.
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(path)
