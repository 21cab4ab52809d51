"""The result of each target, and its text and JSON forms."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from vbuild.core.errors import VbuildError
from vbuild.core.report import words
from vbuild.core.text import shown


@dataclass
class TargetResult:
    name: str
    status: Literal["ok", "failed", "skipped"] = "skipped"
    started: float | None = None
    ended: float | None = None
    wheels: list[Path] = field(default_factory=list)
    """There is one, unless the project's own Dockerfile makes more."""
    sha256: str | None = None
    size: int | None = None
    hits: int | None = None
    misses: int | None = None
    images: dict[str, list[str]] = field(default_factory=dict)
    """The tags of each image, by its name."""
    manifest_lists: dict[str, str] = field(default_factory=dict)
    """For each pushed tag of one architecture, the manifest list that it belongs in."""
    pushed_lists: list[str] = field(default_factory=list)
    """The manifest lists that were pushed."""
    log: Path | None = None
    error: VbuildError | None = None

    @property
    def seconds(self) -> float:
        return (self.ended or time.monotonic()) - self.started if self.started else 0.0

    @property
    def tags(self) -> list[str]:
        return [tag for tags in self.images.values() for tag in tags]

    @property
    def cache(self) -> str:
        return "-" if self.hits is None else f"{self.hits}/{self.hits + (self.misses or 0)}"

    def as_json(self) -> dict[str, Any]:
        result: dict[str, Any] = {
            "name": self.name,
            "status": self.status,
            "wheel": str(self.wheels[0]) if self.wheels else None,
            "sha256": self.sha256,
            "seconds": round(self.seconds, 2),
            "cache_hits": self.hits,
            "cache_misses": self.misses,
            "log": self.log and str(self.log),
            "error": self.error and str(self.error),
        }
        if self.tags:
            result.update(image=self.tags[0], tags=self.tags, manifest_lists=self.manifest_lists)
        if named := {name: tags for name, tags in self.images.items() if name}:
            result["images"] = named
        return result


def summary(results: Sequence[TargetResult]) -> str:
    return words.table(
        ("target", "result", "time", "size", "cache hits"),
        *(
            (
                result.name,
                result.status,
                words.duration(result.seconds) if result.started else "-",
                words.size(result.size) if result.size else "-",
                result.cache,
            )
            for result in results
        ),
    )


def products(results: Sequence[TargetResult]) -> list[str]:
    """Each wheel's path and each image's name."""
    made = (
        text
        for result in results
        for text in (*map(shown, result.wheels), *result.tags, *result.pushed_lists)
    )
    return list(dict.fromkeys(made))
