"""Fetch and patch someone else's sources.

`vbuild build` does that on the host, and a plain Docker build in the builder. So this code uses
only the standard library and `packaging`, which a builder has.
"""

from typing import NamedTuple

GIT, SHA256 = "git:", "sha256:"
REFRESH = (
    "If you trust what the server has now, run `vbuild pin --update`, or without a lock --pull."
)


class SourceError(Exception):
    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message)
        self.message, self.hint = message, hint


class Pin(NamedTuple):
    """What a source has turned out to be."""

    content: str
    """`git:COMMIT`, or `sha256:HASH` for an archive."""
    version: str = ""
    """The release that a requirement has led to, or the tags that are nearest to a commit."""
