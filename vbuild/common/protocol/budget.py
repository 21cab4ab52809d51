"""Decide how many compilers may run, and set each build tool's job variable to match."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from vbuild.common.protocol.limits import users_value

GIB = 2**30
JOB_VARIABLES = ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL", "CARGO_BUILD_JOBS", "MAKEFLAGS")
VARIABLES = (*JOB_VARIABLES, "NVCC_THREADS")


class Budget(NamedTuple):
    fit: int
    """How many compilers the builder has CPUs and memory for. An nvcc thread counts as one."""
    compilers: int
    """How many compilers this build may run. It exceeds `fit` only at the user's request."""
    processes: int
    threads: int
    own: dict[str, str]
    """The job variables that vbuild sets, because the user has not."""


def users_variables(env: Mapping[str, str]) -> dict[str, str]:
    values = {name: value for name in VARIABLES if (value := users_value(name, env))}
    # A parent make's flags name pipes and variables that mean nothing in a container.
    if "MAKELEVEL" in env:
        values.pop("MAKEFLAGS", None)
    return values


def _count(name: str, value: str) -> int | None:
    pattern = r"(?:-j ?|--jobs=)([1-9][0-9]*)" if name == "MAKEFLAGS" else r"^([1-9][0-9]*)$"
    found = re.search(pattern, value.strip())
    return int(found[1]) if found else None


def plan_budget(
    *,
    cpus: int,
    memory: int,
    job_memory_gb: float,
    nvcc_threads: int,
    jobs: int | None,
    user: Mapping[str, str],
) -> Budget:
    fit = max(1, min(cpus, int(memory / (job_memory_gb * GIB))))
    threads = _count("NVCC_THREADS", user.get("NVCC_THREADS", "")) or nvcc_threads
    counts = [count for name in JOB_VARIABLES if (count := _count(name, user.get(name, "")))]
    if counts and not jobs:
        processes, compilers = counts[0], max(counts) * threads
    else:
        compilers = jobs or fit
        processes = max(1, compilers // threads)
    values = dict.fromkeys(JOB_VARIABLES, str(processes))
    values.update(MAKEFLAGS=f"-j{processes}", NVCC_THREADS=str(threads))
    own = {name: value for name, value in values.items() if name not in user}
    return Budget(fit, compilers, processes, threads, own)
