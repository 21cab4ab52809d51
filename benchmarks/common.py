"""Timing, and the table that comes of it."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from tests import rig
from tests.support.running import BUILDER

ROUNDS = 3
JOBS = len(os.sched_getaffinity(0))
VBUILD = str(Path(sys.executable).with_name("vbuild"))
COLUMNS = (
    "case",
    "vbuild, s",
    "cibuildwheel, s",
    "times faster",
    "kept container, s",
    "times faster",
)


def run(*command: object, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    words = list(map(str, command))
    done = subprocess.run(
        words, cwd=cwd, env={**os.environ, **(env or {})}, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return done.stdout


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def median(
    action: Callable[[], object], before: Callable[[], object] = lambda: None, rounds: int = ROUNDS
) -> float:
    times = []
    for _ in range(rounds):
        before()
        times.append(timed(action))
    return statistics.median(times)


def row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells) + " |",
        flush=True,
    )


def header(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def in_turns(
    *actions: Callable[[], object], edit: Callable[[], object] = lambda: None
) -> list[float]:
    """The median of each. They take turns, because a machine's speed drifts."""
    rounds = []
    for _ in range(ROUNDS):
        edit()
        rounds.append([timed(action) for action in actions])
        print("  a round, in s:", *(f"{seconds:.3g}" for seconds in rounds[-1]), file=sys.stderr)
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def warm_up(build: Callable[[], object], edit: Callable[[], object]) -> None:
    """BuildKit before 0.15.2 hashes the whole image at the first two uses of a layer."""
    for _ in range(2):
        edit()
        print(f"  a warm-up, in s: {timed(build):.3g}", file=sys.stderr)


def compare(case: str, ours: float, *peers: float) -> None:
    row(case, ours, *(cell for theirs in peers for cell in (theirs, theirs / ours)))


def on_empty_engines(build: Callable[..., object], name: str, edit: Callable[[], object]) -> float:
    """Export the caches, and return the median time of a build that starts with only those."""
    cache, times = f"{os.environ['VBUILD_MIRROR'].partition('/')[0]}/{name}", []
    build(f"--cache-to={cache}")
    for _ in range(ROUNDS):
        edit()
        with rig.private_engine() as engine:
            rig.copy_images(engine, BUILDER)
            times.append(timed(lambda: build(f"--cache-from={cache}", env=engine.env)))
        print(f"  a round, in s: {times[-1]:.3g}", file=sys.stderr)
    return statistics.median(times)
