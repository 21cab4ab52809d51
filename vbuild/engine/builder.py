"""A buildx builder: where it is, what it can build, and how much of it there is."""

from dataclasses import dataclass, field

from vbuild.engine.capacity import Capacity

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
    """The same for all who build on it, whatever they call it."""
    versions: dict[str, str]
    data_folder: str | None = None
    """Where it keeps its data, if that is on this machine."""
    node: str = ""
    """Its name, if the builder has several."""
    skipped: list[str] = field(default_factory=list)
    """The builder's nodes that do not work, each with its reason."""
    gc_rules: list[dict[str, str]] = field(default_factory=list)
    """Its garbage collection policy, with the fields' names in lower case."""
    has_classic_store: bool = False
    """It is an engine's own builder, and that engine does not use the containerd image store."""
    is_desktop: bool = False

    @property
    def is_engine(self) -> bool:
        """An engine's own builder shares that engine's images. Any other has only registries."""
        return self.driver == "docker"

    def buildx(self, command: str) -> list[str]:
        return [*self.docker, "buildx", command, "--builder", self.name]
