"""Four different projects at once, against one after another."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import projects
from benchmarks.common import VBUILD, header, median, row, run


def measure(folder: Path) -> None:
    four = [projects.cuda_project(folder / f"bench{n}{os.urandom(3).hex()}", 2) for n in range(4)]

    def build(project: Path) -> None:
        run(VBUILD, "build", "--python=3.12", "--no-cache", cwd=project)

    def all_four(at_once: int) -> None:
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(build, four))

    together, in_turn = median(lambda: all_four(4)), median(lambda: all_four(1))
    header("four projects, cold", "s", "share")
    row("one after another", in_turn, 1)
    row("at once", together, together / in_turn)
    for project in four:
        run(VBUILD, "cache", "prune", cwd=project)
