"""versions.lock: the releases that each target's build installs, by version and hash.

A release is `NAME==VERSION`. One that a requirement names by its URL is `NAME @ archive` or
`NAME @ git:COMMIT`, and the URL stays where the project has written it.
"""

import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, StringConstraints, ValidationError

from vbuild.core.errors import InputError
from vbuild.core.manifest.models import Model
from vbuild.core.text import read_json_text, shown

ARCHIVE, GIT = "archive", "git:"
_LIMIT_MB = 64
_NOTICE = "Written by `vbuild pin`. Commit it, and do not edit it."
_RELEASE = rf"^[a-z0-9-]+(==[\w.!+]+| @ {ARCHIVE}| @ {GIT}[0-9a-f]{{40,64}})$"

Release = Annotated[str, StringConstraints(pattern=_RELEASE)]
Hash = Annotated[str, StringConstraints(pattern=r"^\w+:[0-9a-f]+$")]


class LockedTarget(Model):
    requires: list[str]
    """What the manifest and the project asked for. The lock fits while they ask for the same."""
    backend_requires: list[str]
    """What the backend asked for beyond that."""
    tools: list[Release]
    libraries: list[Release]
    """Those of vbuild's own programs."""
    torch: list[Release]
    companions: list[Release]
    """torchvision and the like, which come from torch's index too."""
    build: list[Release]

    @property
    def releases(self) -> list[str]:
        return [*self.tools, *self.libraries, *self.torch, *self.companions, *self.build]


class LockedSource(Model):
    source: str
    """The manifest's text, with a hash in place of a URL."""
    content: Annotated[str, StringConstraints(pattern=r"^(git|sha256):[0-9a-f]{40,64}$")]
    version: Annotated[str, StringConstraints(pattern=r"^[^\n]*$")]
    """The release that a requirement has led to, or the tags that are nearest to a commit."""


class Lock(Model):
    notice: str = Field(_NOTICE, alias="//")
    format: Literal[1] = 1
    sources: dict[str, LockedSource] = Field({})
    """By the package's key."""
    targets: dict[str, LockedTarget] = Field({})
    """By `lock_key`."""
    hashes: dict[Release, list[Hash]] = Field({})
    """Those of each release's files."""

    def as_text(self) -> str:
        return json.dumps(self.model_dump(by_alias=True), indent=2) + "\n"


def lock_key(profile: str | None, target: str) -> str:
    return f"{profile}/{target}" if profile else target


def read_lock(path: Path) -> Lock:
    hint = "Restore it from git, or write it anew with `vbuild pin --update`."
    try:
        lock = Lock.model_validate_json(read_json_text(path, _LIMIT_MB))
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"] == ("format",):
            hint = "A newer vbuild may have written it: upgrade this one."
        place = "".join(f"{part}: " for part in first["loc"])
        message = f"is not a lock file: {place}{first['msg']}"
        raise InputError(message, where=shown(path), hint=hint) from error
    for target in lock.targets.values():
        for release in target.releases:
            if not (GIT in release or lock.hashes.get(release)):
                raise InputError(f"has no hash for {release}", where=shown(path), hint=hint)
    return lock
