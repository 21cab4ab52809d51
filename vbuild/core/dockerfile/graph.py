"""A Dockerfile's stages, and what each takes from the others."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from vbuild.core.dockerfile.mounts import cache_mounts, mount_fields
from vbuild.core.dockerfile.nodes import Dockerfile, Stage
from vbuild.core.dockerfile.shell import unquote
from vbuild.core.dockerfile.variables import expand, global_values

Source = int | str
"""A stage's number, or the name of an image or a build context."""


class Edge(NamedTuple):
    kind: str  # COPY or mount
    source: Source


class StageNode(NamedTuple):
    name: str
    base: Source
    edges: tuple[Edge, ...]
    locks: tuple[str, ...]  # the ids of its locked caches


def stage_graph(dockerfile: Dockerfile) -> list[StageNode]:
    """The stages in the order of the file, with every ARG at its default."""
    numbers = {str(stage.number): stage.number for stage in dockerfile.stages}
    numbers |= {stage.name: stage.number for stage in dockerfile.stages if stage.name}
    locks: list[list[str]] = [[] for _ in dockerfile.stages]
    for mount in cache_mounts(dockerfile):
        if mount.mode == "locked" and mount.instruction.trigger is None:
            locks[mount.stage.number].append(mount.id)
    return [
        StageNode(
            name=stage.name or f"stage {stage.number}",
            base=base,
            edges=tuple(dict.fromkeys(_edges(stage, numbers))),
            locks=tuple(dict.fromkeys(locks[stage.number])),
        )
        for stage, base in zip(dockerfile.stages, bases(dockerfile, {}), strict=True)
    ]


def bases(dockerfile: Dockerfile, passed: Mapping[str, str]) -> list[Source]:
    """What each stage's FROM names, given these build arguments."""
    values = global_values(dockerfile, passed)
    earlier: dict[str, int] = {}
    found: list[Source] = []
    for stage in dockerfile.stages:
        base = expand(unquote(stage.base), values) or stage.base
        found.append(earlier.get(base.lower(), base))
        if stage.name:
            earlier[stage.name] = stage.number
    return found


def _edges(stage: Stage, numbers: dict[str, int]) -> Iterator[Edge]:
    for instruction in stage.instructions:
        if instruction.keyword == "COPY":
            kind, names = "COPY", instruction.flag_values("from")
        else:
            mounts = (mount_fields(value) or {} for value in instruction.flag_values("mount"))
            kind, names = "mount", [fields.get("from", "") for fields in mounts]
        for name in names:
            if name not in ("", "scratch"):
                yield Edge(kind, numbers.get(name.lower(), name))


def needed_for(graph: list[StageNode], target: int) -> set[int]:
    """Return the stages that BuildKit must build for the stage `target`."""
    needed, pending = {target}, [target]
    while pending:
        node = graph[pending.pop()]
        for source in (node.base, *(edge.source for edge in node.edges)):
            if isinstance(source, int) and source not in needed:
                needed.add(source)
                pending.append(source)
    return needed
