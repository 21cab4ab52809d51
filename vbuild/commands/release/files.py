"""A file of a release."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from vbuild.commands.index.entries import Wheel
from vbuild.core.errors import BuildError


@dataclass(frozen=True)
class File:
    name: str
    project: str
    sha256: str
    path: Path
    content: bytes | None = None
    """For a wheel's metadata file. `path` is then the wheel's."""

    @classmethod
    def of_wheel(cls, wheel: Wheel) -> "File":
        return cls(wheel.path.name, wheel.project, wheel.sha256, wheel.path)

    @classmethod
    def of_metadata(cls, wheel: Wheel) -> "File":
        """With this beside a wheel, an installer can choose without downloading it (PEP 658)."""
        name, digest = f"{wheel.path.name}.metadata", hashlib.sha256(wheel.metadata).hexdigest()
        return cls(name, wheel.project, digest, wheel.path, wheel.metadata)

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.content is None else len(self.content)

    def check_same(self, sha256: str, place: str) -> None:
        """Raise unless the file of this name that `place` has is this one."""
        if sha256 != self.sha256:
            raise BuildError(
                f"{place} already has a different {self.name}",
                hint="A published file must never change. Give this release a new version.",
            )
