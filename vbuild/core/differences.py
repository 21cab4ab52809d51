"""Say how two builds of one wheel differ."""

import hashlib
import shutil
import tempfile
import zipfile
from pathlib import Path

from vbuild.common.protocol.files import stream_digest

_MOST_SHOWN = 20
_BLOCK = 2**20


def differing_members(first: Path, second: Path) -> list[str]:
    """Return a line for each member whose content differs. For a binary, it names the sections."""
    with zipfile.ZipFile(first) as one, zipfile.ZipFile(second) as other:
        ours, theirs = _digests(one), _digests(other)
        names = sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name))
        # RECORD holds the hash of every other member.
        names = [name for name in names if not name.endswith(".dist-info/RECORD")] or names
        lines = []
        for name in names[:_MOST_SHOWN]:
            if name not in ours or name not in theirs:
                lines.append(f"{name}, which only one of them has")
                continue
            old, new = _sections(one, name), _sections(other, name)
            sections = [section for section in old | new if old.get(section) != new.get(section)]
            lines.append(f"{name}, in the sections {' '.join(sections)}" if sections else name)
    return [*lines, *([f"and {len(names) - len(lines)} more"] if names[_MOST_SHOWN:] else [])]


def _digests(wheel: zipfile.ZipFile) -> dict[str, bytes]:
    digests = {}
    for member in wheel.infolist():
        with wheel.open(member) as content:
            digests[member.filename] = stream_digest(content)
    return digests


def _sections(wheel: zipfile.ZipFile, name: str) -> dict[str, bytes]:
    """Return the hash of each section of an ELF file, and nothing for any other."""
    # Few builds need these imports.
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    with wheel.open(name) as content, tempfile.TemporaryFile() as file:
        shutil.copyfileobj(content, file)
        try:
            sections = [s for s in ELFFile(file).iter_sections() if s["sh_type"] != "SHT_NOBITS"]
        except ELFError:
            return {}
        digests = {}
        for section in sections:
            digest, size = hashlib.sha256(), section["sh_size"]
            file.seek(section["sh_offset"])
            while size and (block := file.read(min(size, _BLOCK))):
                digest.update(block)
                size -= len(block)
            digests[section.name] = digest.digest()
    return digests
