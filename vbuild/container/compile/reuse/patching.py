"""Copy edited files into the last wheel, if its backend is known to ship them unchanged."""

import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path


def patch_wheel(wheel: Path, files: Mapping[str, Path]) -> None:
    """Replace the members named in `files`. The repair step writes a new RECORD later."""
    draft = wheel.with_suffix(".draft")
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(draft, "w") as new:
        for member in old.infolist():
            path = files.get(member.filename)
            entry = zipfile.ZipInfo(member.filename, member.date_time)
            entry.external_attr = member.external_attr
            entry.file_size = path.stat().st_size if path else member.file_size
            with (
                path.open("rb") if path else old.open(member) as source,
                new.open(entry, "w") as copy,
            ):
                shutil.copyfileobj(source, copy, 2**20)
    draft.replace(wheel)
