"""A cache mount as an archive, and back. Only the standard library is here.

An exported cache is a folder of two files: `cache.tar`, and `cache.json` with the format's
version and the archive's SHA-256.
"""

import json
import os
import shutil
import stat
import tarfile
from pathlib import Path, PurePosixPath

from vbuild.container.paths import OUT
from vbuild.container.reporting import StepError, send
from vbuild.protocol.events import Note
from vbuild.protocol.files import file_digest, remove, walk
from vbuild.protocol.settings import TransferSettings

FORMAT = 1
MAX_GIB = 100
MAX_MEMBERS = 5_000_000
ARCHIVE, INDEX = "cache.tar", "cache.json"
# Older than any source, so cargo rebuilds the project's own crates. Newer than the time that
# cargo gives the files of a published crate, so it keeps those.
_IMPORTED_TIME = 1262304000
_MOUNT = Path("/mount")


def pack(mount: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(folder / ARCHIVE, "w") as archive:
        for name in walk(mount, (".import",)):
            status = (mount / name).lstat()
            if stat.S_ISREG(status.st_mode):
                member = tarfile.TarInfo(name)
                member.size, member.mode = status.st_size, stat.S_IMODE(status.st_mode)
                with (mount / name).open("rb") as file:
                    archive.addfile(member, file)
    index = {"format": FORMAT, "sha256": file_digest(folder / ARCHIVE).hex()}
    (folder / INDEX).write_text(json.dumps(index))


def unpack(folder: Path, mount: Path, *, cargo: bool) -> int:
    """Add the files that the mount lacks, and count them.

    ccache's entries each stand alone. cargo's belong together, and so only fill an empty mount.
    """
    draft = mount / ".import"
    remove(draft)
    if cargo and any(mount.iterdir()):
        return 0
    try:
        _verify(folder)
        names = _extract(folder / ARCHIVE, mount, draft)
        # cargo's folder is trusted only once its `inputs` is there, so that comes last.
        for name in sorted(names, key=lambda name: name == "inputs"):
            if cargo:
                os.utime(draft / name, (_IMPORTED_TIME, _IMPORTED_TIME))
            (mount / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).rename(mount / name)
    except (OSError, ValueError, KeyError, TypeError, tarfile.TarError) as error:
        raise StepError(f"it is damaged: {error}") from error
    finally:
        remove(draft)
    return len(names)


def _verify(folder: Path) -> None:
    with (folder / INDEX).open("rb") as file:
        index = json.loads(file.read(2**16))
    if index["format"] != FORMAT:
        raise StepError(f"it has format {index['format']}, which needs a newer vbuild")
    if (folder / ARCHIVE).stat().st_size > MAX_GIB * 2**30:
        raise StepError(f"it is over the limit of {MAX_GIB} GiB")
    if index["sha256"] != file_digest(folder / ARCHIVE).hex():
        raise ValueError("its checksum does not match")


def _extract(path: Path, mount: Path, draft: Path) -> set[str]:
    names, total = set(), 0
    with tarfile.open(path, "r:") as archive:
        for count, member in enumerate(iter(archive.next, None), 1):
            archive.members.clear()  # type: ignore[attr-defined]
            name = PurePosixPath(member.name)
            if not member.isreg() or name.is_absolute() or ".." in name.parts:
                raise ValueError(f"{member.name} is not a plain file inside the archive")
            if (total := total + member.size) > MAX_GIB * 2**30 or count > MAX_MEMBERS:
                raise StepError(f"it is over the limit of {MAX_GIB} GiB or {MAX_MEMBERS} files")
            if any((mount / parent).is_symlink() for parent in name.parents):
                raise ValueError(f"{member.name} lies behind a link")
            if not os.path.lexists(mount / name) and (content := archive.extractfile(member)):
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                with (draft / name).open("wb") as file:
                    shutil.copyfileobj(content, file)
                (draft / name).chmod(member.mode & 0o755 | 0o600)
                names.add(str(name))
    return names


def export_cache() -> None:
    pack(_MOUNT, OUT)


def import_cache() -> None:
    tool = TransferSettings.load().tool
    if count := unpack(Path("/exported"), _MOUNT, cargo=tool != "ccache"):
        send(Note(f"imported {count} files of {tool}"))
