"""A buildx builder: where it is, what it can build, and how much of it there is."""

import json
import os
import re
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from vbuild.engine import capacity as sizes
from vbuild.engine import client
from vbuild.engine.capacity import Capacity
from vbuild.engine.client import Refusal, Unreadable, ask, query
from vbuild.errors import EngineError, InputError
from vbuild.host import state
from vbuild.text import write_atomically

if TYPE_CHECKING:
    from python_on_whales import DockerClient
    from python_on_whales.components.buildx.models import BuilderNode

T = TypeVar("T")

# Asking takes longer than a build with nothing to do, so the answer is kept for a while.
_REMEMBER_SECONDS = 3600
_CHOOSERS = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "BUILDX_BUILDER", "BUILDX_CONFIG")


@dataclass(frozen=True)
class Builder:
    """One node of a builder."""

    name: str
    driver: str
    docker: list[str]
    platforms: list[str]
    """The native one comes first."""
    capacity: Capacity
    identity: str
    """The same for all who build on it, whatever they call it."""
    versions: dict[str, str]
    data_folder: str | None = None
    """Where it keeps its data, if that is on this machine."""

    def buildx(self, command: str) -> list[str]:
        return [*self.docker, "buildx", command, "--builder", self.name]


def find_builders(names: Sequence[str], *, fresh: bool = False) -> list[Builder]:
    """The nodes of the named builders, or of the current one."""
    return [_overridden(node) for name in names or [""] for node in _remembered(name, fresh)]


def _overridden(builder: Builder) -> Builder:
    capacity = replace(builder.capacity)
    if cpus := os.environ.get("VBUILD_CPUS"):
        if not cpus.isdecimal() or not int(cpus):
            raise InputError(f'"{cpus}" is not a count', where="VBUILD_CPUS", hint="Write it as 8.")
        capacity.cpus, capacity.cpus_from = int(cpus), "VBUILD_CPUS"
    if memory := os.environ.get("VBUILD_MEMORY"):
        if (size := sizes.parse_size(memory) or 0) < 2**20:
            hint = "Write it as 64g."
            raise InputError(f'"{memory}" is not a size', where="VBUILD_MEMORY", hint=hint)
        capacity.memory, capacity.memory_from = size, "VBUILD_MEMORY"
    return replace(builder, capacity=capacity)


def _memo(name: str) -> Path:
    config = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
    buildx = Path(os.environ.get("BUILDX_CONFIG") or config / "buildx")
    marks = []
    for path in (config / "config.json", buildx / "current", *sorted(buildx.glob("instances/*"))):
        with suppress(OSError):
            marks.append(path.read_bytes())
    chosen = [os.environ.get(variable) for variable in _CHOOSERS]
    return state.folder("builders") / state.key(name, shutil.which("docker"), marks, chosen)


def _remembered(name: str, fresh: bool) -> list[Builder]:
    memo = _memo(name)
    with suppress(OSError, ValueError, TypeError, KeyError):
        if not fresh and 0 <= time.time() - memo.stat().st_mtime < _REMEMBER_SECONDS:
            rows = json.loads(memo.read_bytes())
            return [Builder(**{**row, "capacity": Capacity(**row["capacity"])}) for row in rows]
    memo.unlink(missing_ok=True)
    builders = _probe(name)
    write_atomically(memo, json.dumps(list(map(asdict, builders))).encode())
    return builders


def _probe(name: str) -> list[Builder]:
    docker = client.find_docker()
    buildx = client.check_buildx(docker)

    def inspect(whales: "DockerClient") -> tuple[str, str, "list[BuilderNode]"]:
        found = whales.buildx.inspect(name or None, bootstrap=True)
        # The library asks again for an attribute that it read over 10 ms ago, so read them now.
        return found.name or name, found.driver or "", found.nodes or []

    try:
        name, driver, nodes = query(docker, inspect, seconds=600)
        if not nodes or any(node.status == "error" for node in nodes):
            errors = _inspect_lines(docker, name, "Error")
            raise Refusal(errors[0] if errors else f"the builder {name} has no working node")
        return [_builder(docker, buildx, name, driver, node) for node in nodes]
    except Refusal as error:
        if name and "no builder" in str(error):
            hint = "`docker buildx ls` lists those there are."
            raise InputError(f'there is no builder "{name}"', hint=hint) from error
        raise client.unreachable(str(error)) from error


def _inspect_lines(docker: list[str], name: str, field: str) -> list[str]:
    """The values of a field of `buildx inspect` that python-on-whales leaves out."""
    return re.findall(rf"^{field}: *(.+)$", ask(docker, "buildx", "inspect", name), re.MULTILINE)


def gc_rules(builder: Builder) -> list[dict[str, str]]:
    """The builder's garbage collection policy, with the fields' names in lower case."""
    try:
        text = ask(builder.docker, "buildx", "inspect", builder.name)
    except Refusal as error:
        raise client.unreachable(str(error)) from error
    return [
        {name.lower(): value for name, value in re.findall(r"^\s+([^:]+): *(.*)$", rule, re.M)}
        for rule in re.findall(r"^GC Policy.*\n((?:[ \t].*\n?)*)", text, re.MULTILINE)
    ]


def _builder(
    docker: list[str], buildx: str, name: str, driver: str, node: "BuilderNode"
) -> Builder:
    endpoint, buildkit = node.endpoint or "", node.version or "unknown"
    if (client.version_in(buildkit) or client.OLDEST_BUILDKIT) < client.OLDEST_BUILDKIT:
        raise EngineError(
            f"the builder {name} has BuildKit {buildkit}, which is too old",
            hint="Upgrade to Docker 25 or newer, or make a builder: `docker buildx create --use`.",
        )
    versions = {"buildx": buildx, "buildkit": buildkit}
    builder = Builder(name, driver, docker, node.platforms or [""], Capacity(), endpoint, versions)
    if driver in ("docker", "docker-container"):
        return _on_engine(builder, endpoint, node.name or "")
    if driver == "kubernetes":
        options = _inspect_lines(docker, name, "Driver Options")
        sizes.limit_by_pod(builder.capacity, options[0] if options else "")
    sizes.limit_by_daemon(builder.capacity, endpoint)
    return builder


def _on_engine(builder: Builder, endpoint: str, node: str) -> Builder:
    """Add what the engine under a builder says. `endpoint` is an address or a context's name."""
    docker, capacity = builder.docker, builder.capacity
    if "://" in endpoint:
        engine, address = [*docker, "--host", endpoint], endpoint
    else:
        engine = docker if endpoint == "default" else [*docker, "--context", endpoint]
        context = _if_readable(docker, lambda c: c.context.inspect(endpoint).endpoints, capacity)
        address = (context and context["docker"].host) or endpoint
    local = sizes.limit_by_daemon(capacity, address)
    builder = replace(builder, identity=address)
    if info := _if_readable(engine, lambda c: c.system.info(), capacity):
        capacity.limit_cpus(info.n_cpu, "the cores that the engine may use")
        capacity.limit_memory(info.mem_total, "the engine's machine")
        builder = replace(
            builder,
            identity=info.id or address,
            versions={"engine": info.server_version or "unknown", **builder.versions},
            data_folder=str(info.docker_root_dir) if local and info.docker_root_dir else None,
        )
    if builder.driver == "docker-container":
        sizes.limit_by_container(capacity, engine, f"buildx_buildkit_{node}")
        return replace(builder, identity=f"{builder.identity}/{node}")
    if endpoint != "default" or not os.environ.get("DOCKER_HOST"):
        # buildx uses an engine's own builder only from within that engine's context.
        docker = engine if "://" in endpoint else [*docker, "--context", endpoint]
    return replace(builder, docker=docker)


def _if_readable(
    docker: list[str], call: "Callable[[DockerClient], T]", capacity: Capacity
) -> T | None:
    """A newer Docker may answer with more than the library knows. A build works without it."""
    try:
        return query(docker, call)
    except Unreadable as error:
        capacity.notes.append(f"an answer of Docker's cannot be read: {error}")
        return None
