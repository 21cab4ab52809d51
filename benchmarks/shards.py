"""A cold build of 48 kernels, against four shards in turn and the build that follows them."""

import json
import os
from pathlib import Path

from benchmarks import projects
from benchmarks.common import VBUILD, header, row, run, timed

KERNELS, SHARDS = 48, 4


def measure(folder: Path) -> None:
    project = projects.cuda_project(folder / f"bench{os.urandom(3).hex()}", KERNELS)
    results: list[dict[str, object]] = []

    def build(*flags: str) -> float:
        run(VBUILD, "cache", "prune", cwd=project)
        command = VBUILD, "build", "--python=3.12", "--json", *flags
        return timed(lambda: results.extend(json.loads(run(*command, cwd=project))["targets"]))

    # This makes the layers with the tools and the requirements, which no run below then pays for.
    run(VBUILD, "shell", "--python=3.12", "--", "true", cwd=project)
    # A machine's speed drifts, so a cold build comes both before and after the shards.
    cache, before = folder / "cache", build("--no-cache")
    shards = [
        build(f"--shard={number}/{SHARDS}", f"--cache-to=type=local,dest={cache}")
        for number in range(1, SHARDS + 1)
    ]
    final, after = build(f"--cache-from=type=local,src={cache}"), build("--no-cache")
    assert results[-2]["cache_misses"] == 0 and results[-2]["sha256"] == results[-1]["sha256"]
    header("cold, s", "each shard, s", "the final build, s", "slowest shard and final, of cold")
    listed = (", ".join(f"{time:.0f}" for time in times) for times in ((before, after), shards))
    row(*listed, final, (max(shards) + final) / ((before + after) / 2))
    run(VBUILD, "cache", "prune", cwd=project)
