"""A Dockerfile on disk, read so that an edit can be written back with every other byte kept."""

from pathlib import Path
from typing import NamedTuple

from vbuild.errors import InputError
from vbuild.text import read_bytes, shown, split_encoding

LIMIT_MB = 4


class Saved(NamedTuple):
    text: str  # with its BOM and its line ends
    encoding: str

    def encode(self, text: str) -> bytes:
        return text.encode(self.encoding, _errors(self.encoding))


def read_saved(path: Path) -> Saved:
    data = read_bytes(path, LIMIT_MB)
    _, encoding, _ = split_encoding(data)
    try:
        return Saved(data.decode(encoding, _errors(encoding)), encoding)
    except UnicodeDecodeError as error:
        raise InputError(
            f"is not valid {encoding[:6].upper()}", where=shown(path), hint="Save it as UTF-8."
        ) from error


def _errors(encoding: str) -> str:
    return "surrogateescape" if encoding == "utf-8" else "strict"


def visible(text: str) -> str:
    """Make text safe to print, by escaping control characters and undecodable bytes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
