"""Timing, and the table that comes of it."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from os import environ
from pathlib import Path

ROUNDS = 3
VBUILD = str(Path(sys.executable).with_name("vbuild"))


def run(*command: object, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    words = list(map(str, command))
    done = subprocess.run(
        words, cwd=cwd, env={**environ, **(env or {})}, capture_output=True, text=True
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
    ours: Callable[[], object],
    theirs: Callable[[], object],
    edit: Callable[[], object] = lambda: None,
) -> tuple[float, float]:
    """The median of each. They take turns, because a machine's speed drifts."""
    rounds = []
    for _ in range(ROUNDS):
        edit()
        rounds.append((timed(ours), timed(theirs)))
        print("  a round: {:.3g} s and {:.3g} s".format(*rounds[-1]), file=sys.stderr)
    return statistics.median(r[0] for r in rounds), statistics.median(r[1] for r in rounds)


def compare(case: str, ours: float, theirs: float, peer: str = "tuned") -> None:
    row(case, ours, f"{theirs:.3g}, {peer}", theirs / ours)
