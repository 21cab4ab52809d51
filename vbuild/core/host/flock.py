"""An open file that may be locked. The kernel frees the lock, however its process ends."""

import fcntl
import os
import weakref
from pathlib import Path


class LockFile:
    def __init__(self, path: Path, *, create: bool = True) -> None:
        # Read access is enough for flock, and works on another user's file. In a sticky folder the
        # kernel may refuse O_CREAT on such a file, so try without it first.
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        try:
            self.descriptor = os.open(path, flags)
        except FileNotFoundError:
            if not create:
                raise
            try:
                self.descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL)
                os.fchmod(self.descriptor, 0o644)
            except FileExistsError:
                self.descriptor = os.open(path, flags)
        # The finalizer keeps a reference to os.close, so it works during interpreter shutdown.
        self._close = weakref.finalize(self, os.close, self.descriptor)

    def try_lock(self, *, shared: bool = False) -> bool:
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            fcntl.flock(self.descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def lock(self) -> None:
        fcntl.flock(self.descriptor, fcntl.LOCK_EX)

    def close(self) -> None:
        self._close()

    def __enter__(self) -> "LockFile":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
