"""Compare rendered files with those on disk, and update the ones that differ.

Each file has its own checksum in its first lines. So vbuild can tell whether a file is still
exactly what it wrote, whichever release and whichever manifest it came from.
"""

import difflib
import gzip
import hashlib
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from vbuild.common.protocol.files import PROGRAMS_FILE, is_generated
from vbuild.core.errors import InputError
from vbuild.core.manifest import Manifest
from vbuild.core.render import layout
from vbuild.core.text import shown, write_together

_CHECKSUM = re.compile(r" \(checksum ([0-9a-f]{12})\)")


@dataclass(frozen=True)
class Difference:
    path: Path
    old: str | None
    new: str | None
    """For the archive of programs, both are a hash of what it holds: compressors differ."""
    content: bytes = b""

    @property
    def kind(self) -> str:
        return "missing" if self.old is None else "left over" if self.new is None else "stale"

    @property
    def loses_work(self) -> bool:
        """Whether the file on disk holds anything that vbuild did not write."""
        if self.old is None or self.path.name == PROGRAMS_FILE:
            return False
        found = _CHECKSUM.search(self.old)
        return not found or found[1] != _checksum(self.old.replace(found[0], "", 1))

    def diff(self) -> str:
        old, new = ((text or "").splitlines(keepends=True) for text in (self.old, self.new))
        return "".join(
            difflib.unified_diff(old, new, shown(self.path), f"{shown(self.path)} (rendered)")
        )


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _with_checksum(text: str) -> str:
    return text.replace(layout.NOTICE, f"{layout.NOTICE} (checksum {_checksum(text)})", 1)


def _read(path: Path) -> str | None:
    if not path.exists():
        return None
    if path.name == PROGRAMS_FILE:
        return _describe_archive(path.read_bytes())
    # git may have checked it out with CRLF, which reading it as text undoes.
    return path.read_text("utf-8-sig", "replace")


def _describe_archive(content: bytes) -> str:
    try:
        return f"programs {hashlib.sha256(gzip.decompress(content)).hexdigest()}\n"
    except (OSError, EOFError, zlib.error):
        return "a damaged archive\n"


def _difference(path: Path, content: str | bytes) -> Difference:
    if isinstance(content, bytes):
        return Difference(path, _read(path), _describe_archive(content), content)
    text = _with_checksum(content)
    return Difference(path, _read(path), text, text.encode())


def compare(files: dict[Path, str | bytes], manifest: Manifest) -> list[Difference]:
    """Return the files that are missing, stale or left over.

    A generated file counts as left over only under a name that vbuild uses. A copy under another
    name is the user's, and so is what a "dockerfile" of the manifest needs.
    """
    own = layout.own_dockerfiles(manifest)
    for path in files:
        if path.resolve() in own:
            raise InputError(
                'is the manifest\'s "dockerfile", and also where vbuild would render one',
                where=shown(path),
                hint='Move your file, or choose another folder in "render.dir".',
            )
    needed = {Path(f"{path}{ending}") for path in own for ending in ("", ".dockerignore")}
    if any(path.is_file() and layout.TARGETS_STAGE.encode() in path.read_bytes() for path in own):
        names = PROGRAMS_FILE, layout.TARGETS_FILE
        needed |= {(layout.folder(manifest) / name).resolve() for name in names}

    differences = [_difference(path, content) for path, content in files.items()]
    for path in layout.possible_files(manifest):
        if path not in files and path.resolve() not in needed and is_generated(path):
            differences.append(Difference(path, _read(path), None))
    return [difference for difference in differences if difference.old != difference.new]


def apply(differences: Sequence[Difference], say: Callable[[str], None], *, force: bool) -> None:
    at_risk = [] if force else [d.path for d in differences if d.loses_work]
    if foreign := [shown(path) for path in at_risk if not is_generated(path)]:
        raise InputError(
            f"vbuild did not generate {', '.join(foreign)}, so nothing was written",
            hint='Choose another place under "render" in the manifest, or overwrite with --force.',
        )
    if at_risk:
        raise InputError(
            f"nothing was written, because edits would be lost in {', '.join(map(shown, at_risk))}",
            hint="Their checksums are missing, or do not match."
            "\n  `vbuild render --check` shows what differs, and --force discards that."
            "\n  To keep a file, move it, or make the change in the manifest or in a template.",
        )
    write_together({d.path: d.content for d in differences if d.new is not None})
    for difference in differences:
        if difference.new is None:
            difference.path.unlink()
        say(f"{'removed' if difference.new is None else 'wrote'} {shown(difference.path)}")
