"""Pack the build context into a few archives, each named by its content.

BuildKit's own transfer compares sizes and modification times, so it misses an edit that keeps
both, and it visits every file each time. A name made from the content cannot be stale, and only
the archive that holds an edited file is written and sent again.
"""

import hashlib
import os
import stat
import tarfile
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from vbuild.common.protocol.files import LINK, file_digest, is_in_import_package, open_entry
from vbuild.core.errors import InputError
from vbuild.core.project.context import Context
from vbuild.core.text import shown

_PACKS = 32
# A larger file gets its own archive, so that editing another file does not resend it.
_LARGE = 8 * 2**20
# A file that changed this recently may change again within the same tick of the clock.
_SETTLED_NS = 2 * 10**9


def write_packs(context: Context, store: Path, folder: Path, warn: Callable[[str], None]) -> None:
    """Fill `folder` with the archives. `store` keeps them between builds; the caller locks it."""
    groups: dict[int | str, list[tuple[str, os.stat_result]]] = {}
    for name, status in _existing(context, warn):
        group = name if status.st_size > _LARGE else zlib.crc32(os.fsencode(name)) % _PACKS
        groups.setdefault(group, []).append((name, status))
    kept = {path.name.partition("-")[0]: path for path in store.glob("*.tar")}
    current = set()
    for members in groups.values():
        names, signature = [name for name, _ in members], _signature(members)
        pack = kept.get(signature) or _write(context.folder, names, store, signature)
        current.add(pack)
        os.link(pack, folder / pack.name.partition("-")[2])
    for path in set(store.iterdir()) - current:
        path.unlink()


def _existing(
    context: Context, warn: Callable[[str], None]
) -> Iterator[tuple[str, os.stat_result]]:
    for name in context.files:
        try:
            status = os.lstat(f"{context.folder}/{name}")
        except (FileNotFoundError, NotADirectoryError):
            continue
        if stat.S_ISLNK(status.st_mode):
            _check_link(context.folder, name, warn)
        if stat.S_ISLNK(status.st_mode) or stat.S_ISREG(status.st_mode):
            yield name, status


def _signature(members: list[tuple[str, os.stat_result]]) -> str:
    """A hash that changes whenever one of these files may have.

    It covers the inode's change time, which unlike the modification time cannot be set back.
    """
    digest, settled = hashlib.sha256(), time.time_ns() - _SETTLED_NS
    for name, status in members:
        marks = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        digest.update(os.fsencode(f"{name}\0{marks}"))
        if status.st_ctime_ns > settled:
            digest.update(os.urandom(8))
    return digest.hexdigest()[:32]


def _check_link(root: Path, name: str, warn: Callable[[str], None]) -> None:
    link = (root / name).readlink()
    if not (link.is_absolute() or os.path.normpath(Path(name).parent / link).split("/")[0] == ".."):
        return
    message = f"links to {link}, which the build cannot see"
    cure = 'Make the link relative, or widen "context".'
    # The wheel would silently lack a file that it has when it is built in the checkout.
    if (root / name).exists() and is_in_import_package(root, name):
        raise InputError(message, where=shown(root / name), hint=cure)
    warn(f"{shown(root / name)} {message}. {cure}")


def _write(root: Path, names: list[str], store: Path, signature: str) -> Path:
    draft = store / "draft"
    draft.unlink(missing_ok=True)
    with tarfile.open(draft, "w", format=tarfile.PAX_FORMAT) as archive:
        for name in names:
            try:
                mode, content = open_entry(root / name)
            except OSError as error:
                raise InputError(
                    f"cannot be read: {error.strerror}",
                    where=shown(root / name),
                    hint="Make it readable, or have git ignore it.",
                ) from error
            with content:
                _add(archive, name, mode, content)
    draft.chmod(0o644)
    return draft.replace(store / f"{signature}-{file_digest(draft).hex()[:32]}.tar")


def _add(archive: tarfile.TarFile, name: str, mode: int, content: IO[bytes]) -> None:
    member = tarfile.TarInfo(name)
    if mode == LINK:
        member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(content.read())
    else:
        member.mode, member.size = mode, content.seek(0, os.SEEK_END)
        content.seek(0)
    archive.addfile(member, content)
