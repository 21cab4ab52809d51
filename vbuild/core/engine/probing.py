"""Ask Docker about a builder: which of its nodes work, what each can do, and how large it is."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from vbuild.core.engine import capacity as sizes
from vbuild.core.engine import client, instances
from vbuild.core.engine.builder import Builder
from vbuild.core.engine.capacity import Capacity
from vbuild.core.engine.client import Refusal, Unreadable, ask, query
from vbuild.core.engine.inspection import Inspection, Node, inspect
from vbuild.core.engine.solve import to_folder
from vbuild.core.errors import EngineError, InputError

if TYPE_CHECKING:
    from python_on_whales import DockerClient

T = TypeVar("T")

_SNAPSHOTTER = "org.mobyproject.buildkit.worker.snapshotter"
_PLATFORMS = {"x86_64": "linux/amd64", "aarch64": "linux/arm64"}
_TELLS_ITS_PLATFORM = "FROM scratch\nARG BUILDPLATFORM\nCOPY <<EOF /platform\n$BUILDPLATFORM\nEOF\n"


def probe(name: str) -> list[Builder]:
    """The working nodes of a builder. An empty name is the current one."""
    docker = client.find_docker()
    buildx = client.check_buildx(docker)
    try:
        found = inspect(docker, name)
        if found.driver == "podman":
            raise client.podman()
        if not (working := [node for node in found.nodes if node.works]):
            why = _trouble(found.nodes[0], found) if found.nodes else found.error
            raise client.dead_builder(found.name, found.driver, why or "it has no node")
        skipped = [f"{n.name}: {_trouble(n, found)}" for n in found.nodes if not n.works]
        return [replace(_builder(docker, buildx, found, n), skipped=skipped) for n in working]
    except Refusal as error:
        if name and "no builder" in str(error):
            hint = "`docker buildx ls` lists the builders."
            raise InputError(f'there is no builder "{name}"', hint=hint) from error
        raise client.unreachable(str(error)) from error


def _trouble(node: Node, found: Inspection) -> str:
    return node.error or found.error or f"nothing answers at {node.endpoint}"


def _builder(docker: list[str], buildx: str, found: Inspection, node: Node) -> Builder:
    if (client.version_in(node.version) or client.OLDEST_BUILDKIT) < client.OLDEST_BUILDKIT:
        raise EngineError(
            f"the builder {found.name} has BuildKit {node.version}, which is too old",
            hint="Upgrade to Docker 25 or newer, or make a builder: `docker buildx create --use`.",
        )
    builder = Builder(
        found.name,
        found.driver,
        docker,
        node.platforms or [""],
        Capacity(),
        node.endpoint,
        {"buildx": buildx, "buildkit": node.version},
        gc_rules=node.gc_rules,
        has_classic_store=found.driver == "docker" and _SNAPSHOTTER not in node.labels,
    )
    if found.driver in ("docker", "docker-container"):
        builder = _on_engine(builder, node)
    else:
        sizes.limit_by_pod(builder.capacity, node.options)
        sizes.limit_by_daemon(builder.capacity, node.endpoint)
    if len(found.nodes) > 1 and (alone := instances.only_node(docker, found.name, node.name)):
        builder = replace(builder, docker=alone, node=node.name)
    if node.is_configured and "engine" not in builder.versions:
        builder = _with_native(builder, _ask_for_platform(builder))
    return builder


def _with_native(builder: Builder, platform: str) -> Builder:
    first = [platform] if platform else []
    return replace(builder, platforms=list(dict.fromkeys([*first, *builder.platforms])))


def _ask_for_platform(builder: Builder) -> str:
    """Get the builder's native platform from a build that runs nothing, or "" if that fails."""
    with tempfile.TemporaryDirectory() as folder, suppress(Refusal, OSError):
        Path(folder, "Dockerfile").write_text(_TELLS_ITS_PLATFORM)
        ask(builder.buildx("build"), f"--output={to_folder(Path(folder, 'out'))}", folder)
        return Path(folder, "out/platform").read_text().strip()
    return ""


def _on_engine(builder: Builder, node: Node) -> Builder:
    """Add details from the builder's engine. Its endpoint is an address or a context's name."""
    docker, capacity, endpoint = builder.docker, builder.capacity, node.endpoint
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
            _with_native(builder, _PLATFORMS.get(info.architecture or "", "")),
            identity=info.id or address,
            versions={"engine": info.server_version or "unknown", **builder.versions},
            data_folder=str(info.docker_root_dir) if local and info.docker_root_dir else None,
            is_desktop=info.operating_system == "Docker Desktop",
            runtime=info.default_runtime or "",
        )
    if builder.driver == "docker-container":
        sizes.limit_by_container(capacity, engine, f"buildx_buildkit_{node.name}")
        return replace(builder, identity=f"{builder.identity}/{node.name}")
    if endpoint != "default" or not os.environ.get("DOCKER_HOST"):
        # buildx uses an engine's own builder only from within that engine's context.
        docker = engine if "://" in endpoint else [*docker, "--context", endpoint]
    return replace(builder, docker=docker)


def _if_readable(
    docker: list[str], call: "Callable[[DockerClient], T]", capacity: Capacity
) -> T | None:
    """Run a query, or return None if python-on-whales cannot parse a newer Docker's answer.

    A build works without the answer.
    """
    try:
        return query(docker, call)
    except Unreadable as error:
        capacity.notes.append(f"Docker's output could not be parsed: {error}")
        return None
