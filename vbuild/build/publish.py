"""Into the output folder, whole or not at all."""

import hashlib
import os
import shutil
from pathlib import Path
from typing import BinaryIO

from vbuild.errors import BuildError, InputError
from vbuild.host.stop import Stop
from vbuild.text import shown


def check_writable(folder: Path) -> None:
    """Before the build, and without making the folder: a failed build leaves no trace."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(
            f"{shown(nearest)} is not a folder that you can write to",
            hint="Choose another with --out-dir.",
        )


def publish(wheel: Path, folder: Path, target: str, stop: Stop) -> tuple[Path, str]:
    """The wheel's new path, and its SHA-256. The caller holds the target's lock."""
    final, draft = folder / wheel.name, folder / f".{target}.tmp"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        file, unnamed = _open_draft(draft)
        with file, wheel.open("rb") as source:
            digest = hashlib.sha256()
            while chunk := source.read(2**20):
                stop.check()
                digest.update(chunk)
                file.write(chunk)
            file.flush()
            os.fsync(file.fileno())
            stop.check()
            if unnamed:
                _name(file, wheel, draft)
            draft.replace(final)
    except OSError as error:
        raise BuildError(
            f"{wheel.name} cannot be written to {shown(folder)}: {error.strerror}",
            hint="Make room, or choose another --out-dir. The next build takes it from the cache.",
        ) from error
    finally:
        if os.path.lexists(draft):
            draft.unlink()
    return final, digest.hexdigest()


def _open_draft(path: Path) -> tuple[BinaryIO, bool]:
    """Without a name where the filesystem allows, so that even SIGKILL leaves no part of it."""
    try:
        return os.fdopen(os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb"), True
    except (AttributeError, OSError):
        return path.open("xb"), False


def _name(file: BinaryIO, original: Path, path: Path) -> None:
    try:
        # With a folder's descriptor Python calls linkat, which alone can follow this link.
        os.link(f"/proc/self/fd/{file.fileno()}", path, src_dir_fd=file.fileno())
    except OSError:
        shutil.copyfile(original, path)
