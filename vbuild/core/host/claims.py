"""Record who holds and who waits for each lock, where every user of this host can read it.

A claim is a small file that its process keeps locked. An unlocked one belongs to a dead process.
"""

import hashlib
import json
import os
import pwd
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from vbuild.core.errors import InputError
from vbuild.core.host.flock import LockFile

_VARIABLE = "VBUILD_LOCK_DIR"
_PRIVATE = ("builder", "shared", "ticket")


class Claim(NamedTuple):
    lock: str
    waiting: bool
    target: str
    limit: int
    pid: int
    user: str
    folder: str
    since: float
    builder: str = ""
    """The identity of the builder, for a lock that lives on one."""
    shared: bool = False
    ticket: int = 0
    """Its position in the lock's queue."""

    @property
    def key(self) -> str:
        """Identifies the lock. All claims on one lock have the same key."""
        return f"{self.lock} on {self.builder}" if self.builder else self.lock

    def as_json(self) -> dict[str, object]:
        return {name: value for name, value in self._asdict().items() if name not in _PRIVATE}

    def __str__(self) -> str:
        since = time.strftime("%H:%M:%S", time.localtime(self.since))
        return f"process {self.pid} ({self.user}, in {self.folder}, since {since})"


def lock_folder() -> Path:
    # Not under TMPDIR, which differs between users and between CI jobs.
    folder = Path(os.environ.get(_VARIABLE) or "/tmp/vbuild-locks")
    try:
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            folder.chmod(0o1777)
    except OSError as error:
        raise _unusable(folder, str(error.strerror)) from error
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise _unusable(folder, "it is not a folder that this user can write to")
    return folder


def _unusable(folder: Path, why: str) -> InputError:
    return InputError(
        f"cannot hold locks: {why}",
        where=str(folder),
        hint=f"Give it mode 1777, or set {_VARIABLE} to one folder for all builds on this host.",
    )


def lock_file(key: str) -> LockFile:
    name = hashlib.sha256(key.encode(errors="replace")).hexdigest()[:24]
    return LockFile(lock_folder() / f"{name}.lock")


def _user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def new_claim(lock: str, target: str, *, waiting: bool = False, builder: str = "") -> Claim:
    folder = str(Path.cwd())
    return Claim(lock, waiting, target, 0, os.getpid(), _user(), folder, time.time(), builder)


@contextmanager
def stake(record: Claim) -> Iterator[Path]:
    """Make a claim known to the others, for as long as the context lasts."""
    path = lock_folder() / f"{os.urandom(8).hex()}.claim"
    draft = path.with_suffix(".draft")
    with LockFile(draft) as file:
        try:
            # Lock the file before renaming it, or a reader would take it for a dead process's.
            file.lock()
            draft.write_text(json.dumps(record._asdict()))
            draft.rename(path)
            yield path
        finally:
            draft.unlink(missing_ok=True)
            path.unlink(missing_ok=True)


def read_claims() -> dict[Path, Claim]:
    found = {}
    for path in lock_folder().glob("*.claim"):
        with (
            suppress(OSError, ValueError, AttributeError, TypeError),
            LockFile(path, create=False) as file,
        ):
            if file.try_lock(shared=True):
                path.unlink()
            else:
                record = json.loads(os.read(file.descriptor, 2**16))
                found[path] = Claim(**{k: v for k, v in record.items() if k in Claim._fields})
    return found


def live_claims() -> list[Claim]:
    """Return the claims of running processes, oldest first."""
    return sorted(read_claims().values(), key=lambda claim: claim.since)


def holders(lock: str) -> list[Claim]:
    return [claim for claim in live_claims() if claim.lock == lock and not claim.waiting]
