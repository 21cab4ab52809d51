"""A buildx builder: where it is, what it can build, and how much of it there is."""

import json
import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from vbuild.engine import capacity as sizes
from vbuild.engine import client
from vbuild.engine.capacity import Capacity
from vbuild.engine.client import Refusal, ask
from vbuild.engine.inspection import Node, read_inspection
from vbuild.errors import EngineError, InputError
from vbuild.host import state
from vbuild.text import write_atomically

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
    gc_rules: list[dict[str, str]]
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
    try:
        text = ask(docker, "buildx", "inspect", "--bootstrap", *filter(None, [name]), seconds=600)
        fields, nodes = read_inspection(text)
        for error in filter(
            None, (part.get("error") for part in (fields, *(n.fields for n in nodes)))
        ):
            raise Refusal(error)
        return [_builder(docker, buildx, fields, node) for node in nodes]
    except Refusal as error:
        if name and "no builder" in str(error):
            hint = "`docker buildx ls` lists those there are."
            raise InputError(f'there is no builder "{name}"', hint=hint) from error
        raise client.unreachable(str(error)) from error


def _builder(docker: list[str], buildx: str, fields: dict[str, str], node: Node) -> Builder:
    name, driver, endpoint = fields["name"], fields.get("driver", ""), node.fields["endpoint"]
    buildkit = node.fields.get("buildkit version") or node.fields.get("buildkit", "unknown")
    if (client.version_in(buildkit) or client.OLDEST_BUILDKIT) < client.OLDEST_BUILDKIT:
        raise EngineError(
            f"the builder {name} has BuildKit {buildkit}, which is too old",
            hint="Upgrade to Docker 25 or newer, or make a builder: `docker buildx create --use`.",
        )
    platforms = [word.strip() for word in node.fields.get("platforms", "").split(",")]
    # A star marks the platforms that the node was created for.
    platforms = [p.rstrip("*") for p in sorted(platforms, key=lambda p: not p.endswith("*"))]
    versions = {"buildx": buildx, "buildkit": buildkit}
    builder = Builder(
        name, driver, docker, platforms, Capacity(), endpoint, versions, node.gc_rules
    )
    if driver in ("docker", "docker-container"):
        return _on_engine(builder, endpoint, node.fields["name"])
    sizes.limit_by_pod(builder.capacity, node.fields.get("driver options", ""))
    sizes.limit_by_daemon(builder.capacity, endpoint)
    return builder


def _on_engine(builder: Builder, endpoint: str, node: str) -> Builder:
    """Add what the engine under a builder says. `endpoint` is an address or a context's name."""
    docker, capacity, address = builder.docker, builder.capacity, endpoint
    if "://" in endpoint:
        engine = [*docker, "--host", endpoint]
    else:
        engine = docker if endpoint == "default" else [*docker, "--context", endpoint]
        template = "{{.Endpoints.docker.Host}}"
        address = ask(docker, "context", "inspect", "-f", template, endpoint).strip()
    info = json.loads(ask(engine, "info", "--format", "{{json .}}"))
    capacity.limit_cpus(info.get("NCPU"), "the cores that the engine may use")
    capacity.limit_memory(info.get("MemTotal"), "the engine's machine")
    local = sizes.limit_by_daemon(capacity, address)
    identity = info.get("ID") or address
    if builder.driver == "docker-container":
        sizes.limit_by_container(capacity, engine, f"buildx_buildkit_{node}")
        identity += f"/{node}"
    elif endpoint != "default" or not os.environ.get("DOCKER_HOST"):
        # buildx uses an engine's own builder only from within that engine's context.
        docker = engine if "://" in endpoint else [*docker, "--context", endpoint]
    return replace(
        builder,
        docker=docker,
        identity=identity,
        versions={"engine": info.get("ServerVersion") or "unknown", **builder.versions},
        data_folder=info.get("DockerRootDir") if local else None,
    )
