"""What the host tells the compile step about the checkout, beyond the contents of its files.

project/checkout.py writes it, and the step mounts it at /checkout.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

# The folder with the packs of all repositories, in the form of git's own `objects`.
OBJECTS = "objects"
GITLINK = "160000"
# git sets these while a hook runs, and they are wrong for any other repository.
HOOK_VARIABLES = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
_FILE = "checkout.json"


class IndexEntry(NamedTuple):
    mode: str
    id: str
    stage: str
    path: str


def parse_index(listing: str) -> list[IndexEntry]:
    """Parse the output of `git ls-files -z --stage`."""
    rows = (line.partition("\t") for line in listing.split("\0")[:-1])
    return [IndexEntry._make([*fields.split(), path]) for fields, _, path in rows]


def format_index(entries: list[IndexEntry]) -> str:
    return "".join(f"{e.mode} {e.id} {e.stage}\t{e.path}\0" for e in entries)


@dataclass
class GitState:
    """One repository: the checkout, or a submodule."""

    prefix: str
    """Its folder in the outermost repository: "" or, say, "third_party/cutlass/"."""
    index: str = ""
    """In the form of `format_index`."""
    changed: list[str] = field(default_factory=list)
    """The tracked paths that differ from HEAD."""
    has_untracked: bool = False
    head: str = ""
    """Empty if there is no commit."""
    files: dict[str, str] = field(default_factory=dict)
    """The text of some files of its .git folder, such as HEAD and packed-refs, by name."""
    abbrev: int = 7
    origin: str = ""
    """The address of the remote `origin`, without credentials."""
    submodules: list[str] = field(default_factory=list)
    """The names of those that are checked out."""


@dataclass
class Checkout:
    prefix: str = ""
    """The context's folder in the outermost repository, such as "python/"."""
    repositories: list[GitState] = field(default_factory=list)
    """The outermost comes first. The list is empty outside git."""
    ranks: dict[str, int] = field(default_factory=dict)
    """The order of the sources' modification times. A source that is not listed has rank 0."""
    lacks_tags: bool = True
    """Whether git cannot tell the version: outside git, or in a shallow clone with no tag."""
    is_version_given: bool = False
    """Whether the user has set VBUILD_VERSION, which then replaces git's tags."""
    is_patched: bool = False
    """Whether the changes are the manifest's patches, which must not make the version dirty."""

    def save(self, folder: Path) -> None:
        (folder / _FILE).write_text(json.dumps(asdict(self)))
        (folder / _FILE).chmod(0o644)

    @classmethod
    def load(cls, folder: Path) -> Checkout:
        values = json.loads((folder / _FILE).read_bytes())
        return cls(**{**values, "repositories": [GitState(**r) for r in values["repositories"]]})


def ranks_by_time(times: dict[str, int]) -> dict[str, int]:
    """Number the files from 1, in the order of their times. Equal times give equal ranks."""
    ranks = {time: rank for rank, time in enumerate(sorted(set(times.values())), 1)}
    return {name: ranks[time] for name, time in times.items()}
