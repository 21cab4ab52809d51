"""Compare rendered files with those on disk, and update the ones that differ.

Each file has its own checksum in its first lines. So vbuild can tell whether a file is still
exactly what it wrote, whichever release and whichever manifest it came from.
"""

import difflib
import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from vbuild.errors import InputError
from vbuild.manifest import Manifest
from vbuild.protocol.files import is_generated
from vbuild.render import layout
from vbuild.text import decode_leniently, shown, write_together

_CHECKSUM = re.compile(r" \(checksum ([0-9a-f]{12})\)")


@dataclass(frozen=True)
class Difference:
    path: Path
    old: str | None
    new: str | None

    @property
    def kind(self) -> str:
        return "missing" if self.old is None else "left over" if self.new is None else "stale"

    @property
    def loses_work(self) -> bool:
        """Whether the file on disk holds anything that vbuild did not write."""
        if self.old is None:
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
    # git may have checked it out with CRLF.
    return decode_leniently(path.read_bytes()) if path.exists() else None


def compare(files: dict[Path, str], manifest: Manifest) -> list[Difference]:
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
    if any(path.is_file() and layout.PROGRAMS_FILE.encode() in path.read_bytes() for path in own):
        names = layout.PROGRAMS_FILE, layout.ATTRIBUTES_FILE
        needed |= {(layout.folder(manifest) / name).resolve() for name in names}

    differences = [Difference(p, _read(p), _with_checksum(text)) for p, text in files.items()]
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
            hint="Their checksums do not match, or they are from before vbuild 0.2.0 and have none."
            "\n  `vbuild render --check` shows what differs, and --force discards that."
            "\n  To keep a file, move it, or make the change in the manifest or in a template.",
        )
    write_together({d.path: d.new.encode() for d in differences if d.new is not None})
    for difference in differences:
        if difference.new is None:
            difference.path.unlink()
        say(f"{'removed' if difference.new is None else 'wrote'} {shown(difference.path)}")
