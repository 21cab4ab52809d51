"""Keep credentials out of logs, also where a project's own script prints them."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

# Hiding anything shorter would garble ordinary words.
_SHORTEST = 6
_INSIDE = re.compile(
    r"""://(?:[^/:@\s]*:)?([^/@\s]+)@|\bpassword\s+(?:"((?:[^"\\]|\\.)*)"|(\S+))|token=([^|\s]+)"""
)


def credentials_in(text: str) -> Iterator[str]:
    """The passwords and tokens in URLs, netrc entries and ccache's remote storage."""
    for match in _INSIDE.finditer(text):
        found = match[match.lastindex or 0]
        yield from (found, unquote(found), re.sub(r"\\(.)", r"\1", found))


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        pieces = {
            piece.strip()
            for secret in secrets
            for piece in (*secret.splitlines(), *credentials_in(secret))
        }
        hidden = sorted((p for p in pieces if len(p) >= _SHORTEST), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, hidden))) if hidden else None

    def __call__(self, text: str) -> str:
        return self._pattern.sub("***", text) if self._pattern else text
