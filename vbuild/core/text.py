"""Read text files, and write files atomically."""

import io
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from vbuild.core.errors import InputError

AS_UTF_8 = "Save the file as UTF-8. Windows PowerShell writes UTF-16 unless it is told otherwise."


def shown(path: Path) -> str:
    """Format a path for a message: relative to the current folder, if it is under it."""
    try:
        return str(path.relative_to(Path.cwd()))
    except (ValueError, OSError):
        return str(path)


def read_bytes(path: Path, limit_mb: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit_mb * 2**20 + 1)
    except OSError as error:
        raise InputError(
            f"cannot be read: {error.strerror}", where=shown(path), hint="Check the path."
        ) from error
    if len(data) > limit_mb * 2**20:
        raise InputError(
            f"is larger than the limit of {limit_mb} MiB",
            where=shown(path),
            hint="Check that this is the file you meant.",
        )
    return data


def read_text(path: Path, limit_mb: int = 1) -> str:
    """Return the text of a UTF-8 file, without its BOM and with LF line ends."""
    return _decode(path, read_bytes(path, limit_mb), "utf-8-sig")


def read_json_text(path: Path, limit_mb: int = 1) -> str:
    """Return the text of a JSON file, in any encoding that `json.loads` takes."""
    data = read_bytes(path, limit_mb)
    return _decode(path, data, json.detect_encoding(data))


def _decode(path: Path, data: bytes, codec: str) -> str:
    try:
        text = data.decode(codec)
        bad_at = data.index(0) if "\0" in text else None
    except UnicodeDecodeError as error:
        bad_at = error.start
    if bad_at is not None:
        line = data.count(b"\n", 0, bad_at) + 1
        raise InputError(
            "this line is not valid UTF-8", where=f"{shown(path)}:{line}", hint=AS_UTF_8
        )
    return with_lf(text)


def with_lf(text: str) -> str:
    return io.StringIO(text, newline=None).read()


def write_atomically(path: Path, content: bytes | Path) -> None:
    """Replace a file in one step, with these bytes or with a copy of that file."""
    write_together({path: content})


def write_together(files: Mapping[Path, bytes | Path]) -> None:
    """Replace files, keeping their modes and any link that leads to them.

    All are written under other names first. So if the disk is full, none of them changes.
    """
    drafts: dict[Path, Path] = {}
    try:
        for name, content in files.items():
            if isinstance(content, bytes) and (name.is_char_device() or name.is_fifo()):
                # Such a file, like /dev/stdout, must not be replaced.
                name.write_bytes(content)
                continue
            path = name.resolve()
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = drafts[path] = path.with_name(f".vbuild-{os.urandom(4).hex()}.tmp")
            with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as data:
                _write_to_disk(draft, data)
            if path.exists():
                draft.chmod(path.stat().st_mode)
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, shown(name)) from error
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def _write_to_disk(path: Path, data: IO[bytes]) -> None:
    with path.open("xb") as file:
        shutil.copyfileobj(data, file, 2**20)
        file.flush()
        # Some file systems report a full disk only now.
        os.fsync(file.fileno())
