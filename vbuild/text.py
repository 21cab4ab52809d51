"""Read text files in the encodings that editors use, and write files atomically."""

import codecs
import io
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from vbuild.errors import InputError

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_WITHOUT_BOM = {
    "\ufeff".encode(name): name
    for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
}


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


def encoding_of(data: bytes) -> str:
    for bom, encoding in _BOMS:
        if data.startswith(bom):
            return encoding
    # Without a BOM, UTF-16 shows in the zero byte beside an ASCII first character.
    if len(data) > 1 and (data[0] == 0) != (data[1] == 0):
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8"


def split_encoding(data: bytes) -> tuple[bytes, str, bytes]:
    """The BOM, the encoding and the rest, from which a file can be written back byte for byte."""
    for bom, _ in _BOMS:
        if data.startswith(bom):
            return bom, _WITHOUT_BOM[bom], data[len(bom) :]
    return b"", encoding_of(data), data


def _with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode_leniently(data: bytes) -> str:
    """Decode as `read_text` does, but replace invalid bytes instead of raising."""
    return _with_lf(data.decode(encoding_of(data), "replace"))


def read_text(path: Path, limit_mb: int = 1) -> str:
    """The text of a UTF-8 or UTF-16 file, without its BOM and with LF line ends."""
    data = read_bytes(path, limit_mb)
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            "this line is not valid UTF-8", where=f"{shown(path)}:{line}", hint="Save it as UTF-8."
        ) from error
    return _with_lf(text)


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
