"""Whether this machine can build, and what to change if not."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from vbuild.engine import client
from vbuild.engine.builder import Builder, find_builders, gc_rules
from vbuild.engine.capacity import Capacity, parse_size
from vbuild.errors import EngineError, InputError
from vbuild.host import state
from vbuild.host.claims import lock_folder
from vbuild.protocol import budget
from vbuild.report.words import size

# A CUDA builder image, torch and their caches take about this much.
_ENOUGH_DISK = 50 * budget.GIB
_LONG_ENOUGH_HOURS = 7 * 24
_OLDEST = {"buildx": client.OLDEST_BUILDX, "buildkit": client.OLDEST_BUILDKIT, "engine": (25,)}


class Finding(NamedTuple):
    status: Literal["ok", "warning", "error"]
    name: str
    message: str
    hint: str = ""


def examine(
    names: Sequence[str], job_memory_gb: float, nvcc_threads: int
) -> tuple[list[Finding], list[str], int]:
    """The findings, notes on what could not be read, and the exit code."""
    findings = list(_folders())
    code = int(any(finding.status == "error" for finding in findings))
    try:
        builders = find_builders(names, fresh=True)
    except EngineError as error:
        return [Finding("error", "docker", error.message, error.hint or ""), *findings], [], 3
    own = [f for builder in builders for f in _builder(builder, job_memory_gb, nvcc_threads)]
    return [*own, *findings], [note for b in builders for note in b.capacity.notes], code


def _folders() -> Iterator[Finding]:
    for name, make in (("locks", lock_folder), ("logs", lambda: state.folder("logs"))):
        try:
            yield Finding("ok", name, str(make()))
        except InputError as error:
            yield Finding("error", name, f"{error.where} {error.message}", error.hint or "")


def _builder(builder: Builder, job_memory_gb: float, nvcc_threads: int) -> Iterator[Finding]:
    yield Finding(
        "ok", "builder", f"{builder.name}: driver {builder.driver}, {builder.platforms[0]}"
    )
    for name, version in builder.versions.items():
        said = version if client.version_in(version) else "does not say its version"
        yield Finding("ok", name, f"{said} (needs {'.'.join(map(str, _OLDEST[name]))})")
    yield from hashing(builder.versions["buildkit"])
    capacity = builder.capacity
    for name, figure, source, example in (
        ("cpus", capacity.cpus, capacity.cpus_from, "VBUILD_CPUS=8"),
        (
            "memory",
            capacity.memory and size(capacity.memory),
            capacity.memory_from,
            "VBUILD_MEMORY=64g",
        ),
    ):
        if figure:
            yield Finding("ok", name, f"{figure}, from {source}")
        else:
            yield Finding(
                "warning", name, source, f"If the builder has a limit, give it: {example}."
            )
    if capacity.cpus and capacity.memory:
        yield _jobs(capacity, job_memory_gb, nvcc_threads)
    yield _disk(builder)
    yield collection(gc_rules(builder))


def hashing(buildkit: str) -> Iterator[Finding]:
    """Some releases take a secret's mount for a bind mount of the root, and hash all of that."""
    if (0, 13) <= (client.version_in(buildkit) or ()) < (0, 15, 2):
        yield Finding(
            "warning",
            "hashing",
            f"BuildKit {buildkit} hashes the whole builder image at each step of a first build",
            "Upgrade to Docker 27.2 or BuildKit 0.15.2.",
        )


def _jobs(capacity: Capacity, job_memory_gb: float, nvcc_threads: int) -> Finding:
    user = budget.users_variables(os.environ)
    plan = capacity.plan_budget(
        job_memory_gb=job_memory_gb,
        nvcc_threads=nvcc_threads,
        jobs=int(jobs) if (jobs := os.environ.get("VBUILD_JOBS", "")).isdecimal() else None,
        env=os.environ,
    )
    found = f"{plan.compilers} compilers at once, with {job_memory_gb:g} GiB for each"
    if plan.compilers > plan.fit:
        hint = f"Unset {', '.join(user) or 'VBUILD_JOBS'}."
        return Finding("warning", "jobs", f"{found}, but only {plan.fit} fit", hint)
    if (capacity.memory or 0) < job_memory_gb * budget.GIB:
        return Finding("warning", "jobs", f"{found}, but not even one fits", "Give it more memory.")
    return Finding("ok", "jobs", found)


def _disk(builder: Builder) -> Finding:
    if not builder.data_folder:
        return Finding("ok", "disk", "on the builder's machine, and not measured")
    folder = Path(builder.data_folder)
    # Only root may enter the engine's folder, but its parent is on the same disk as a rule.
    for path in (folder, *folder.parents):
        try:
            free = shutil.disk_usage(path).free
            break
        except OSError:
            continue
    found = f"{size(free)} free for {folder}"
    if free < _ENOUGH_DISK:
        hint = f"CUDA builds want {size(_ENOUGH_DISK)}. Try `docker system prune`."
        return Finding("warning", "disk", found, hint)
    return Finding("ok", "disk", found)


def collection(rules: Sequence[dict[str, str]]) -> Finding:
    """Whether the builder's garbage collection would drop the compiler caches."""
    hint = "Give the builder a policy of its own: see docs/caching.md."
    for rule in rules:
        filters = rule.get("filters", "")
        if "type==" in filters and "exec.cachemount" not in filters:
            continue
        limits = [rule.get(name, "") for name in ("keep bytes", "reserved space", "max used space")]
        room = max(parse_size(limit) or 0 for limit in limits)
        idle = rule.get("keep duration", "")
        hours = int(found[1]) if (found := re.match(r"(\d+)h", idle)) else 0
        if idle and hours < _LONG_ENOUGH_HOURS and room < _ENOUGH_DISK:
            return Finding(
                "warning", "collection", f"drops caches that were idle for {hours} h", hint
            )
        if not idle and 0 < room < _ENOUGH_DISK:
            return Finding("warning", "collection", f"keeps only {size(room)} of caches", hint)
    return Finding(
        "ok", "collection", "keeps the caches" if rules else "off: caches stay until pruned"
    )
