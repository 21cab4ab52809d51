"""Keep each target's last build in the user's cache, for `vbuild report`."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from vbuild.common.protocol.events import CallEnded
from vbuild.core.errors import InputError
from vbuild.core.host import state
from vbuild.core.report.timeline import Phase, Timeline
from vbuild.core.text import write_atomically


@dataclass
class SavedBuild:
    target: str
    run_began: float
    """By the clock. All targets of one run have the same value."""
    status: str
    timeline: Timeline
    commit: str = ""
    error: str | None = None
    log: str | None = None
    cache_hits: int | None = None
    wheel: str | None = None
    """The wheel in the output folder, or the one that was rejected."""
    sha256: str | None = None
    """None for a rejected wheel, which no later build replaces."""


def save(project_folder: Path, build: SavedBuild) -> None:
    # A build must not fail for want of its report.
    with suppress(OSError, InputError):
        file = state.folder("reports") / f"{state.key(project_folder.resolve())}-{build.target}"
        write_atomically(file, json.dumps(asdict(build)).encode())


def load_all(project_folder: Path, target: str = "*") -> list[SavedBuild]:
    builds = []
    for file in state.folder("reports").glob(f"{state.key(project_folder.resolve())}-{target}"):
        with suppress(OSError, ValueError, TypeError, KeyError):
            values = json.loads(file.read_bytes())
            timeline = values.pop("timeline")
            timeline["phases"] = [Phase(*phase) for phase in timeline["phases"]]
            timeline["calls"] = [CallEnded(**call) for call in timeline["calls"]]
            builds.append(SavedBuild(**values, timeline=Timeline(**timeline)))
    return sorted(builds, key=lambda build: build.target)
