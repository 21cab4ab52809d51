"""vbuild beside cibuildwheel, on a CUDA project that takes about a minute from nothing."""

import os
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks import projects
from benchmarks.common import (
    COLUMNS,
    JOBS,
    VBUILD,
    compare,
    header,
    in_turns,
    on_empty_engines,
    run,
    warm_up,
)
from benchmarks.peer import KeptContainer, Peer
from tests import rig

KERNELS = 12
PYTHONS = ("3.11", "3.12", "3.13")


def _build(project: Path, *flags: str, env: dict[str, str] | None = None) -> None:
    run(VBUILD, "build", f"--jobs={JOBS}", *flags, cwd=project, env=env)


def measure(folder: Path) -> None:
    project = projects.cuda_project(folder / f"bench{os.urandom(3).hex()}", KERNELS)
    peer, constants = Peer(folder, JOBS), count(100)
    kept = KeptContainer(peer, project, "scikit-build-core", "cmake", "ninja")

    def edit_python() -> None:
        projects.write_python(project, next(constants))
        kept.sync()

    def edit_kernel() -> None:
        projects.write_kernel(project, 0, next(constants))
        kept.sync()

    ours = partial(_build, project, "--python=3.12")
    builds = ours, partial(peer.build, project, "3.12", tuned=True), kept.build
    for build in builds:
        build()
    header(*COLUMNS)
    warm_up(ours, edit_python)
    compare("no change", *in_turns(*builds))
    compare("a Python edit", *in_turns(*builds, edit=edit_python))
    compare("one kernel edited", *in_turns(*builds, edit=edit_kernel))
    kept.close()
    peer.close()
    run(VBUILD, "cache", "prune", cwd=project)


def cold(folder: Path) -> None:
    project = projects.cuda_project(folder / f"bench{os.urandom(3).hex()}", KERNELS)
    peer, constants = Peer(folder, JOBS), count(100)
    one, every = partial(_build, project, "--python=3.12"), partial(_build, project)
    every()
    header(*COLUMNS[:4])
    mine, stock = in_turns(partial(one, "--no-cache"), partial(peer.build, project, "3.12"))
    compare("cold (`--no-cache`)", mine, stock)
    three = in_turns(partial(every, "--no-cache"), partial(peer.build, project, *PYTHONS))
    compare("three Pythons, cold", *three)
    if rig.uses_standins():
        mine = on_empty_engines(
            one, project.name, lambda: projects.write_python(project, next(constants))
        )
        compare("an empty engine, `--cache-from`, a Python edit", mine, stock)
    peer.close()
    run(VBUILD, "cache", "prune", cwd=project)
