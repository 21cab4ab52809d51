"""A Dockerfile on disk, read so that an edit can be written back with every other byte kept."""

from pathlib import Path

from vbuild.core.text import read_bytes

LIMIT_MB = 4


def read_saved(path: Path) -> str:
    """Return the text with its BOM, its line ends and any bytes that are not UTF-8."""
    return read_bytes(path, LIMIT_MB).decode(errors="surrogateescape")


def as_saved(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def visible(text: str) -> str:
    """Make text safe to print, by escaping control characters and undecodable bytes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
