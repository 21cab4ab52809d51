"""The context as a few archives, each named by its content.

BuildKit's own transfer compares sizes and modification times, so it misses an edit that keeps
both, and it visits every file each time. A name made from the content cannot be stale, and only
the archive that holds an edited file is written and sent again.
"""

import hashlib
import io
import os
import stat
import tarfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path

from vbuild.errors import InputError
from vbuild.project.context import Context
from vbuild.protocol.files import LINK, read_entry
from vbuild.text import encoding_of, shown

_PACKS = 32
# A file that changed this recently may change again within the same tick of the clock.
_SETTLED_NS = 2 * 10**9


def write_packs(context: Context, store: Path, folder: Path, warn: Callable[[str], None]) -> None:
    """Fill `folder` with the archives. `store` keeps them between builds; the caller locks it."""
    groups: list[list[str]] = [[] for _ in range(_PACKS)]
    for name in context.files:
        groups[zlib.crc32(os.fsencode(name)) % _PACKS].append(name)
    kept = {path.name.partition("-")[0]: path for path in store.glob("*.tar")}
    current = set()
    for group in groups:
        names, signature = _signature(context.folder, group, warn)
        if names:
            pack = kept.get(signature) or _write(context.folder, names, store, signature)
            current.add(pack)
            os.link(pack, folder / pack.name.partition("-")[2])
    for path in set(store.iterdir()) - current:
        path.unlink()


def _signature(root: Path, group: list[str], warn: Callable[[str], None]) -> tuple[list[str], str]:
    """The files that exist, and a hash that changes whenever one of them may have.

    It covers the inode's change time, which unlike the modification time cannot be set back.
    """
    names, digest, settled = [], hashlib.sha256(), time.time_ns() - _SETTLED_NS
    for name in group:
        try:
            status = os.lstat(f"{root}/{name}")
        except (FileNotFoundError, NotADirectoryError):
            continue
        if stat.S_ISLNK(status.st_mode):
            _check_link(root, name, warn)
        elif not stat.S_ISREG(status.st_mode):
            continue
        names.append(name)
        marks = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        digest.update(os.fsencode(f"{name}\0{marks}"))
        if status.st_ctime_ns > settled:
            digest.update(os.urandom(8))
    return names, digest.hexdigest()[:32]


def _check_link(root: Path, name: str, warn: Callable[[str], None]) -> None:
    link = (root / name).readlink()
    if link.is_absolute() or os.path.normpath(Path(name).parent / link).split("/")[0] == "..":
        warn(
            f"{shown(root / name)} links to {link}, which the build cannot see: "
            'make the link relative, or widen "context"'
        )


def _as_utf_8(content: bytes) -> bytes:
    """Backends read no BOM and no UTF-16, which editors and shells on Windows write."""
    try:
        return content.decode(encoding_of(content)).encode()
    except UnicodeError:
        return content


def _write(root: Path, names: list[str], store: Path, signature: str) -> Path:
    draft, digest = store / "draft", hashlib.sha256()
    draft.unlink(missing_ok=True)
    with tarfile.open(draft, "w", format=tarfile.PAX_FORMAT) as archive:
        for name in names:
            try:
                mode, content = read_entry(root / name)
            except OSError as error:
                raise InputError(
                    f"cannot be read: {error.strerror}",
                    where=shown(root / name),
                    hint="Make it readable, or have git ignore it.",
                ) from error
            if mode != LINK and Path(name).name == "pyproject.toml":
                content = _as_utf_8(content)
            digest.update(os.fsencode(f"{name}\0{mode} {len(content)}\0"))
            digest.update(content)
            member = tarfile.TarInfo(name)
            if mode == LINK:
                member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(content)
            else:
                member.mode, member.size = mode, len(content)
            archive.addfile(member, io.BytesIO(content))
    draft.chmod(0o644)
    return draft.replace(store / f"{signature}-{digest.hexdigest()[:32]}.tar")
