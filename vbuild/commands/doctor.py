"""Whether this machine can build, and what to change if not."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from vbuild.common.protocol import budget
from vbuild.core.engine import client, images
from vbuild.core.engine.builder import USE_CONTAINERD, Builder
from vbuild.core.engine.capacity import Capacity, parse_size
from vbuild.core.engine.discovery import find_builders
from vbuild.core.errors import EngineError, InputError
from vbuild.core.host import state
from vbuild.core.host.claims import lock_folder
from vbuild.core.manifest.models import Settings
from vbuild.core.report.words import size

# A CUDA builder image, torch and their caches take about this much.
_ENOUGH_DISK = 50 * budget.GIB
_LONG_ENOUGH_HOURS = 7 * 24
_YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
_OLDEST = {"buildx": client.OLDEST_BUILDX, "buildkit": client.OLDEST_BUILDKIT, "engine": (25,)}


class Diagnosis(NamedTuple):
    status: Literal["ok", "warning", "error"]
    name: str
    message: str
    hint: str = ""

    def __str__(self) -> str:
        line = f"{self.status:<8} {self.name:<11} {self.message}"
        return f"{line}\n{'':<20} {self.hint}" if self.hint else line


def examine(
    names: Sequence[str], settings: Settings, platforms: Sequence[str]
) -> tuple[list[Diagnosis], list[str], int]:
    """The diagnoses, notes on what could not be read, and the exit code.

    `platforms` are those that the project builds for.
    """
    diagnoses = list(_folders())
    code = int(any(diagnosis.status == "error" for diagnosis in diagnoses))
    try:
        builders = find_builders(names, fresh=True)
    except EngineError as error:
        return [Diagnosis("error", "docker", error.message, error.hint or ""), *diagnoses], [], 3
    own = [f for builder in builders for f in _builder(builder, settings)]
    own += observing(builders, platforms)
    for node in dict.fromkeys(text for builder in builders for text in builder.skipped):
        own.append(Diagnosis("warning", "node", node, "Builds skip it. Start it, or remove it."))
    return [*own, *diagnoses], [note for b in builders for note in b.capacity.notes], code


def _folders() -> Iterator[Diagnosis]:
    for name, make in (("locks", lock_folder), ("logs", lambda: state.folder("logs"))):
        try:
            yield Diagnosis("ok", name, str(make()))
        except InputError as error:
            yield Diagnosis("error", name, f"{error.where} {error.message}", error.hint or "")


def _builder(builder: Builder, settings: Settings) -> Iterator[Diagnosis]:
    title = f"{builder.name}, node {builder.node}" if builder.node else builder.name
    yield Diagnosis("ok", "builder", f"{title}: driver {builder.driver}, {builder.platforms[0]}")
    yield _store(builder)
    for name, version in builder.versions.items():
        said = version if client.version_in(version) else "does not say its version"
        yield Diagnosis("ok", name, f"{said} (needs {'.'.join(map(str, _OLDEST[name]))})")
    yield from hashing(builder.versions["buildkit"])
    capacity = builder.capacity
    memory = capacity.memory and size(capacity.memory)
    yield _limit("cpus", capacity.cpus, capacity.cpus_from, "VBUILD_CPUS=8")
    yield _limit("memory", memory, capacity.memory_from, "VBUILD_MEMORY=64g")
    if capacity.cpus and capacity.memory:
        yield _jobs(capacity, settings)
    yield _disk(builder)
    yield collection(builder.gc_rules, is_desktop=builder.is_desktop and builder.is_engine)


def _limit(name: str, figure: int | str | None, source: str, example: str) -> Diagnosis:
    if figure:
        return Diagnosis("ok", name, f"{figure}, from {source}")
    return Diagnosis("warning", name, source, f"If the builder has a limit, give it: {example}.")


def _store(builder: Builder) -> Diagnosis:
    if builder.has_classic_store:
        said = "the classic image store, which exports no layer cache and holds no attestations"
        return Diagnosis("warning", "store", said, USE_CONTAINERD)
    if builder.is_engine:
        return Diagnosis("ok", "store", "the containerd image store")
    said = "the builder's own: it takes base images only from registries"
    lacks = {
        None: ". No local engine answers, so an image needs --push",
        "classic": ". The local engine has the classic store, so attestations need --push",
    }
    return Diagnosis("ok", "store", said + lacks.get(images.store_of(builder.docker), ""))


def observing(builders: Sequence[Builder], platforms: Sequence[str]) -> Iterator[Diagnosis]:
    """Warn where the observer cannot run. It needs ptrace and seccomp."""
    result = "so no command is replayed, and ccache stores no object"
    for platform in platforms:
        is_native = any(builder.platforms[0].startswith(platform) for builder in builders)
        if not is_native and any(platform in builder.platforms for builder in builders):
            hint = "Name a builder on such a machine with --builder."
            yield Diagnosis("warning", "replay", f"{platform} is emulated, {result}", hint)
    for builder in builders:
        if "runsc" in builder.runtime:
            said = f"{builder.name} runs its containers in gVisor, {result}"
            yield Diagnosis("warning", "replay", said, "Use a builder with the runtime runc.")
        if builder.data_folder and _YAMA.exists() and int(_YAMA.read_text()) > 1:
            said = f"this machine forbids ptrace, {result}"
            yield Diagnosis("warning", "replay", said, "Set kernel.yama.ptrace_scope to 1.")


def hashing(buildkit: str) -> Iterator[Diagnosis]:
    """Warn about BuildKit releases that hash the whole root filesystem for a secret mount."""
    if (0, 13) <= (client.version_in(buildkit) or ()) < (0, 15, 2):
        yield Diagnosis(
            "warning",
            "hashing",
            f"BuildKit {buildkit} hashes the whole builder image at each step of a first build",
            "Upgrade to Docker 27.2 or BuildKit 0.15.2.",
        )


def _jobs(capacity: Capacity, settings: Settings) -> Diagnosis:
    job_memory_gb, jobs = settings.job_memory_gb, os.environ.get("VBUILD_JOBS", "")
    plan = capacity.plan_budget(
        job_memory_gb=job_memory_gb,
        nvcc_threads=settings.nvcc_threads,
        jobs=int(jobs) if jobs.isdecimal() else None,
        env=os.environ,
    )
    found = f"{plan.compilers} compilers at once, with {job_memory_gb:g} GiB for each"
    if plan.compilers > plan.fit:
        hint = f"Unset {', '.join(budget.users_variables(os.environ)) or 'VBUILD_JOBS'}."
        return Diagnosis("warning", "jobs", f"{found}, but only {plan.fit} fit", hint)
    if (capacity.memory or 0) < job_memory_gb * budget.GIB:
        hint = "Give it more memory."
        return Diagnosis("warning", "jobs", f"{found}, but not even one fits", hint)
    return Diagnosis("ok", "jobs", found)


def _disk(builder: Builder) -> Diagnosis:
    if builder.is_desktop:
        return Diagnosis("ok", "disk", "in Docker Desktop's virtual machine, and not measured")
    if not builder.data_folder:
        return Diagnosis("ok", "disk", "on the builder's machine, and not measured")
    folders = [Path(builder.data_folder)]
    # With the containerd store, images and build caches are in containerd's folder.
    has_containerd_store = builder.is_engine and not builder.has_classic_store
    if has_containerd_store and (store := images.containerd_folder(builder.docker)):
        folders.insert(0, store)
    free = {folder: _free_bytes(folder) for folder in folders}
    found = ", and ".join(f"{size(room)} free for {folder}" for folder, room in free.items())
    if free[folders[0]] < _ENOUGH_DISK:
        hint = f"CUDA builds want {size(_ENOUGH_DISK)} for {folders[0]}. Try `docker system prune`."
        return Diagnosis("warning", "disk", found, hint)
    return Diagnosis("ok", "disk", found)


def _free_bytes(folder: Path) -> int:
    # Only root can enter the engine's folder, but its parent is usually on the same disk.
    for path in (folder, *folder.parents):
        with suppress(OSError):
            return shutil.disk_usage(path).free
    return 0


def collection(rules: Sequence[dict[str, str]], *, is_desktop: bool = False) -> Diagnosis:
    """Whether the builder's garbage collection would drop the compiler caches."""
    hint = "Give the builder a policy of its own: see docs/caching.md."
    if is_desktop and 0 < (room := max(map(_room, rules), default=0)) < _ENOUGH_DISK:
        hint = 'Raise "defaultKeepStorage" in its settings, under Docker Engine.'
        said = f"Docker Desktop limits the build cache to {size(room)}"
        return Diagnosis("warning", "collection", said, hint)
    for rule in rules:
        filters = rule.get("filters", "")
        if "type==" in filters and "exec.cachemount" not in filters:
            continue
        room, idle = _room(rule), rule.get("keep duration", "")
        hours = int(found[1]) if (found := re.match(r"(\d+)h", idle)) else 0
        if idle and hours < _LONG_ENOUGH_HOURS and room < _ENOUGH_DISK:
            said = f"drops caches that were idle for {hours} h"
            return Diagnosis("warning", "collection", said, hint)
        if not idle and 0 < room < _ENOUGH_DISK:
            return Diagnosis("warning", "collection", f"keeps only {size(room)} of caches", hint)
    said = "keeps the caches" if rules else "off: caches stay until pruned"
    return Diagnosis("ok", "collection", said)


def _room(rule: dict[str, str]) -> int:
    limits = [rule.get(name, "") for name in ("keep bytes", "reserved space", "max used space")]
    return max(parse_size(limit) or 0 for limit in limits)
