"""Find the builders that a command is to use, and remember them."""

import json
import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from vbuild.core.engine import instances
from vbuild.core.engine.builder import Builder
from vbuild.core.engine.capacity import Capacity, parse_size
from vbuild.core.errors import InputError
from vbuild.core.host import state
from vbuild.core.text import write_atomically

# Probing takes longer than a fully cached build, so its result is cached for this long.
_REMEMBER_SECONDS = 3600
# A multi-node builder is cached for less time, because its nodes may go down or come back.
_REMEMBER_NODES_SECONDS = 60
_CHOOSERS = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "BUILDX_BUILDER", "BUILDX_CONFIG")


def find_builders(names: Sequence[str], *, fresh: bool = False) -> list[Builder]:
    """The working nodes of the named builders, or of the current one."""
    return [_overridden(node) for name in names or [""] for node in _remembered(name, fresh)]


def _overridden(builder: Builder) -> Builder:
    capacity = replace(builder.capacity)
    if cpus := os.environ.get("VBUILD_CPUS"):
        if not cpus.isdecimal() or not int(cpus):
            raise InputError(f'"{cpus}" is not a count', where="VBUILD_CPUS", hint="Write it as 8.")
        capacity.cpus, capacity.cpus_from = int(cpus), "VBUILD_CPUS"
    if memory := os.environ.get("VBUILD_MEMORY"):
        if (size := parse_size(memory) or 0) < 2**20:
            hint = "Write it as 64g."
            raise InputError(f'"{memory}" is not a size', where="VBUILD_MEMORY", hint=hint)
        capacity.memory, capacity.memory_from = size, "VBUILD_MEMORY"
    return replace(builder, capacity=capacity)


def _memo(name: str) -> Path:
    buildx, marks = instances.buildx_folder(), []
    records = sorted(buildx.glob("instances/*"))
    for path in (instances.docker_folder() / "config.json", buildx / "current", *records):
        with suppress(OSError):
            marks.append(path.read_bytes())
    chosen = [os.environ.get(variable) for variable in _CHOOSERS]
    # Include the fields in the key, because another vbuild release may store different ones.
    known = list(Builder.__annotations__)
    return state.folder("builders") / state.key(name, shutil.which("docker"), marks, chosen, known)


def _remembered(name: str, fresh: bool) -> list[Builder]:
    memo = _memo(name)
    with suppress(OSError, ValueError, TypeError, KeyError):
        rows, age = json.loads(memo.read_bytes()), time.time() - memo.stat().st_mtime
        lifetime = _REMEMBER_NODES_SECONDS if rows[0]["node"] else _REMEMBER_SECONDS
        if not fresh and 0 <= age < lifetime:
            return [Builder(**{**row, "capacity": Capacity(**row["capacity"])}) for row in rows]
    memo.unlink(missing_ok=True)
    # Few builds need this import.
    from vbuild.core.engine.probing import probe

    builders = probe(name)
    write_atomically(memo, json.dumps(list(map(asdict, builders))).encode())
    return builders
