"""`unpack_sdist ARCHIVE TOP FOLDER`: empty TOP, and unpack the archive's top folder as FOLDER."""

import shutil
import sys
import tarfile
from pathlib import Path


def main() -> str | None:
    archive, top, folder = map(Path, sys.argv[1:])
    unpacked = top.with_name("sdist")
    shutil.rmtree(top)
    try:
        with tarfile.open(archive) as content:
            content.extractall(unpacked, filter="data")
    except tarfile.TarError as error:
        return str(error)
    inner, *others = unpacked.iterdir()
    if others:
        return "it has more than one top folder"
    folder.parent.mkdir(parents=True, exist_ok=True)
    inner.rename(folder)
    return None
