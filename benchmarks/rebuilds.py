"""vbuild beside cibuildwheel, on a CUDA project that takes about a minute from nothing."""

import os
import statistics
import sys
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks import projects
from benchmarks.common import ROUNDS, VBUILD, compare, header, in_turns, median, run
from benchmarks.peer import Peer
from tests import rig
from tests.support.running import BUILDER

KERNELS = 12
PYTHONS = ("3.11", "3.12", "3.13")


def measure(folder: Path) -> None:
    project = projects.cuda_project(folder / f"bench{os.urandom(3).hex()}", KERNELS)
    jobs, constants = len(os.sched_getaffinity(0)), count(100)
    peer = Peer(folder, jobs)

    def ours(*flags: str, env: dict[str, str] | None = None) -> None:
        run(VBUILD, "build", f"--jobs={jobs}", *flags, cwd=project, env=env)

    def edit_python() -> None:
        projects.write_python(project, next(constants))

    one, tuned = partial(ours, "--python=3.12"), partial(peer.build, project, "3.12", tuned=True)
    ours()
    tuned()
    header("case", "vbuild, s", "cibuildwheel, s", "times faster")
    for case, edit in (
        ("no change", lambda: None),
        ("a Python edit", edit_python),
        ("one kernel edited", lambda: projects.write_kernel(project, 0, next(constants))),
    ):
        compare(case, *in_turns(one, tuned, edit))
    mine, stock = in_turns(partial(one, "--no-cache"), partial(peer.build, project, "3.12"))
    compare("cold (`--no-cache`)", mine, stock, "stock")
    mine, theirs = in_turns(partial(ours, "--no-cache"), partial(peer.build, project, *PYTHONS))
    compare("three Pythons, cold", mine, theirs, "stock")
    if rig.uses_standins():
        cache = f"{os.environ['VBUILD_MIRROR'].partition('/')[0]}/{project.name}"
        one(f"--cache-to={cache}")
        times = []
        for _ in range(ROUNDS):
            with rig.private_engine() as engine:
                rig.copy_images(engine, BUILDER)
                fetch = partial(one, f"--cache-from={cache}", env=engine.env)
                times.append(median(fetch, edit_python, rounds=1))
                print(f"  a round: {times[-1]:.3g} s", file=sys.stderr)
        compare(
            "an empty engine, `--cache-from`, a Python edit",
            statistics.median(times),
            stock,
            "stock",
        )
    peer.close()
    run(VBUILD, "cache", "prune", cwd=project)
