"""Keep credentials out of logs, even if a project's own script prints them.

Run as a program, this copies stdin to stdout and redacts the secrets that the step has mounted. The
Dockerfile's `blanked` runs it for plain commands, so it must import no other vbuild module.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from mmap import mmap
from pathlib import Path
from typing import IO
from urllib.parse import unquote

SECRETS = Path("/run/secrets")
# Hiding anything shorter would garble ordinary words.
_SHORTEST = 6
_LONGEST_LINE = 2**16
# The marker that ends a command's output must not be split either.
_LONGEST_MARK = 64
URLS_SECRET = "vbuild-urls"
NOT_SECRET = ("ca-bundle", "vbuild-run")
# These hold addresses and user names besides their credentials.
_PARTLY_SECRET = ("netrc", "ccache-remote", URLS_SECRET)
_URL_WITH_PASSWORD = re.compile(r"://[^/:@\s]*:[^/@\s]+@")
_INSIDE = re.compile(
    r"""://(?:[^/:@\s]*:)?([^/@\s]+)@|\bpassword\s+(?:"((?:[^"\\]|\\.)*)"|(\S+))|token=([^|\s]+)"""
)
_PATH_AND_QUERY = re.compile(r"https?://[^/?#\s']+/?([^?#\s']*)(?:\?([^#\s']+))?")
# A part of a URL's path may be a token, as in Cloudsmith's addresses, if it has a long word.
_TOKEN = re.compile(r"[^\W_]{14}|(?=[^\W_]{0,11}\d)[^\W_]{12}")
# A value in a file such as .env, or in INI, YAML or JSON: quoted, or up to a comment.
_VALUE = re.compile(
    r"""[\w"'][ \t]*(?:=|:(?!//))[ \t]*"""
    r"""(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s{[].*?)(?:[ \t]+#.*)?\r?$)""",
    re.MULTILINE,
)


def tokens_in_urls(text: str) -> Iterator[str]:
    """The queries of URLs, and the parts of their paths that may be a token."""
    for path, query in _PATH_AND_QUERY.findall(text):
        yield from filter(_TOKEN.search, path.split("/"))
        yield from [query] if query else []


def _values_in(text: str) -> Iterator[str]:
    """The values of `NAME=value` lines, which a script prints without their names."""
    for double, single, plain in _VALUE.findall(text):
        yield from (re.sub(r"\\(.)", r"\1", double), *(double or single or plain).splitlines())
        # `A=1 B=2`, or `A=1; B=2`
        yield from (word.rpartition("=")[2] for word in re.split(r"[\s;]+", plain) if "=" in word)
        yield from re.split(r"[\s;]+\w+=", plain)[:1]


def credentials_in(text: str) -> Iterator[str]:
    """The passwords and tokens in URLs, netrc entries and ccache's remote storage."""
    for match in _INSIDE.finditer(text):
        found = match[match.lastindex or 0]
        yield from (found, unquote(found), re.sub(r"\\(.)", r"\1", found))


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        pieces = {
            piece.strip()
            for secret in secrets
            for piece in (*secret.splitlines(), *credentials_in(secret), *_values_in(secret))
        }
        encoded = (_encode(piece) for piece in pieces if len(piece) >= _SHORTEST)
        hidden = sorted(encoded, key=len, reverse=True)
        self._hidden, self._longest = hidden, len(hidden[0]) if hidden else 0
        self._pattern = re.compile(b"|".join(map(re.escape, hidden))) if hidden else None

    def __bool__(self) -> bool:
        return bool(self._pattern)

    def __call__(self, text: str) -> str:
        return _decode(self.blank(_encode(text))) if self else text

    def is_in(self, data: bytes | mmap) -> bool:
        return any(data.find(secret) >= 0 for secret in self._hidden)

    def blank(self, data: bytes) -> bytes:
        return self._pattern.sub(b"***", data) if self._pattern else data

    def split(self, unfinished: bytes) -> tuple[bytes, bytes]:
        """Split an unfinished line at a point that cannot be inside a secret."""
        cut = max(0, len(unfinished) - max(self._longest, _LONGEST_MARK))
        for match in self._pattern.finditer(unfinished) if self._pattern else ():
            if match.start() < cut < match.end():
                cut = match.end()
                break
        return unfinished[:cut], unfinished[cut:]

    def lines(self, stream: IO[bytes]) -> Iterator[bytes]:
        """Yield a stream's lines, redacted. A very long line is yielded in pieces."""
        rest = b""
        while read := stream.readline(_LONGEST_LINE):
            line, rest = (rest + read, b"") if read.endswith(b"\n") else self.split(rest + read)
            if line:
                yield self.blank(line)
        if rest:
            yield self.blank(rest)


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def _decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def mounted_secrets(folder: Path = SECRETS) -> Redactor:
    """Return a Redactor for the mounted secrets, and for logins in URLs in the environment."""
    urls = (value for value in os.environ.values() if _URL_WITH_PASSWORD.search(value))
    secrets = [word for url in urls for word in credentials_in(url)]
    for path in folder.glob("*"):
        if path.is_file() and path.name not in NOT_SECRET:
            text = _decode(path.read_bytes())
            secrets += credentials_in(text) if path.name in _PARTLY_SECRET else [text]
            secrets += tokens_in_urls(text) if path.name == URLS_SECRET else []
    return Redactor(secrets)


def copy_until(mark: bytes, source: IO[bytes], sink: IO[bytes], redact: Redactor) -> int:
    """Copy up to the line that ends with `mark` and a status, and return that status.

    Waiting for EOF would not work, as a server that a script started can keep the stream open.
    """
    for line in redact.lines(source):
        text, found, status = line.partition(mark)
        sink.write(text)
        sink.flush()
        if found:
            return int(status)
    return 1


if __name__ == "__main__":
    streams = sys.stdin.buffer, sys.stdout.buffer
    sys.exit(copy_until(sys.argv[1].encode(), *streams, mounted_secrets()))
