"""The secrets that a step has mounted."""

from __future__ import annotations

import filecmp
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from vbuild.common.protocol.files import walk
from vbuild.common.protocol.redact import NOT_SECRET, SECRETS, Redactor, copy_until, mounted_secrets


def read_secret(name: str) -> str:
    """Return a secret, or "" if it was not given. Every secret is optional."""
    path = SECRETS / name
    return path.read_text() if path.is_file() else ""


def copies_of_secrets(folder: Path) -> list[str]:
    """Return the files that equal a secret. Plain Docker cannot keep them out of its context."""
    secrets = [p for p in SECRETS.glob("*") if p.name not in NOT_SECRET and p.stat().st_size]
    return [
        name
        for name in (walk(folder) if secrets else ())
        if (folder / name).is_file()
        and any(filecmp.cmp(secret, folder / name, shallow=False) for secret in secrets)
    ]


@lru_cache
def redactor() -> Redactor:
    return mounted_secrets()


@contextmanager
def blanked_output() -> Iterator[None]:
    """Redact secrets from the stdout and stderr of this process and its children.

    The engine keeps a step's output in its history, where the host cannot redact it.
    """
    if not redactor():
        yield
        return
    mark = os.urandom(8).hex().encode()
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as source, os.fdopen(os.dup(1), "wb") as sink:
        copier = threading.Thread(target=copy_until, args=[mark, source, sink, redactor()])
        copier.start()
        for stream in (1, 2):
            os.dup2(writing, stream)
        try:
            yield
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            os.write(writing, mark + b"0\n")
            copier.join()
            for stream in (1, 2):
                os.dup2(sink.fileno(), stream)
