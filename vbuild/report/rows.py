"""A target's state while it builds, and its result afterwards."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from vbuild.errors import VbuildError
from vbuild.report import words
from vbuild.text import shown


@dataclass
class Row:
    name: str
    status: Literal["ok", "failed", "skipped"] = "skipped"
    stage: str = ""
    progress: str = ""
    waiting: str = ""
    started: float | None = None
    ended: float | None = None
    wheels: list[Path] = field(default_factory=list)
    """One, unless a Dockerfile of the project's own makes more."""
    sha256: str | None = None
    size: int | None = None
    hits: int | None = None
    misses: int | None = None
    tags: list[str] = field(default_factory=list)
    lists: dict[str, str] = field(default_factory=dict)
    """For each pushed tag of one architecture, the manifest list that it belongs in."""
    joined: list[str] = field(default_factory=list)
    """Those lists that were pushed."""
    log: Path | None = None
    error: VbuildError | None = None

    @property
    def seconds(self) -> float:
        return (self.ended or time.monotonic()) - self.started if self.started else 0.0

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
            result.update(image=self.tags[0], tags=self.tags, manifest_lists=self.lists)
        return result


def summary(rows: Sequence[Row]) -> str:
    return words.table(
        ("target", "result", "time", "size", "cache hits"),
        *(
            (
                row.name,
                row.status,
                words.duration(row.seconds) if row.started else "-",
                words.size(row.size) if row.size else "-",
                row.cache,
            )
            for row in rows
        ),
    )


def products(rows: Sequence[Row]) -> list[str]:
    """Each wheel's path and each image's name."""
    made = (text for row in rows for text in (*map(shown, row.wheels), *row.tags, *row.joined))
    return list(dict.fromkeys(made))
