"""A buildx builder: where it is, what it can build, and its CPUs and memory."""

from dataclasses import dataclass, field

from vbuild.core.engine.capacity import Capacity

USE_CONTAINERD = (
    'Set {"features": {"containerd-snapshotter": true}} in the engine\'s daemon.json, restart it '
    "and run `vbuild doctor`. Or make a builder with `docker buildx create --use`."
)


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
    """Identifies the builder in the same way for all clients, whatever name they give it."""
    versions: dict[str, str]
    data_folder: str | None = None
    """Where it keeps its data, if that is on this machine."""
    node: str = ""
    """The node's name, if the builder has several nodes."""
    skipped: list[str] = field(default_factory=list)
    """The builder's nodes that do not work, each with its reason."""
    gc_rules: list[dict[str, str]] = field(default_factory=list)
    """Its garbage collection policy, with the fields' names in lower case."""
    has_classic_store: bool = False
    """It is an engine's own builder, and that engine does not use the containerd image store."""
    is_desktop: bool = False
    runtime: str = ""
    """The engine's default container runtime, if it is known."""

    @property
    def is_engine(self) -> bool:
        """Whether this is an engine's own builder. Only that kind sees the engine's images."""
        return self.driver == "docker"

    def buildx(self, command: str) -> list[str]:
        return [*self.docker, "buildx", command, "--builder", self.name]
