"""The settings of each stage, as typed objects.

Each RUN mounts one folder at /settings. That folder holds the settings of that RUN alone, so a
setting is in the cache key of the stage that reads it, and in no other. Our programs read a JSON
file. Plain commands such as `uv pip install` read a text file with one value on each line.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, TypeVar

MOUNT = Path("/settings")
# A JSON list of warnings next to the checked wheel, so that a cached build can show them too.
WARNINGS_FILE = "warnings.json"
# The compile step's findings, next to its wheel, for the test step.
FINDINGS_FILE = "findings.json"
# If this file is there, the step reports to `vbuild build`. Otherwise it prints text for a person.
SEND_EVENTS = "send-events"
# In a shell's container: the script that sets the backend's environment and folder.
SHELL_START = "/tmp/vbuild/start-shell.sh"
# What the backend asks for, in the output of a step that `vbuild pin` has run.
BACKEND_REQUIRES = "backend-requires.json"
# In "test.import", this stands for every compiled module of the wheel.
EVERY_COMPILED_MODULE = "*"


S = TypeVar("S", bound="StepSettings")


@dataclass(frozen=True)
class StepSettings:
    folder: ClassVar[str]
    file: ClassVar[str] = "settings.json"

    @classmethod
    def load(cls: type[S], folder: Path = MOUNT) -> S:
        """Read the settings. No field has a default, so a missing or unknown one is an error."""
        return cls(**json.loads((folder / cls.file).read_bytes()))

    def files(self) -> Iterator[tuple[str, str]]:
        """The path and the text of each file that delivers these settings."""
        yield f"{self.folder}/{self.file}", json.dumps(asdict(self))


@dataclass(frozen=True)
class InstallSettings(StepSettings):
    """For the RUNs that are plain commands. Each RUN's files are in a folder of their own."""

    folder = "install"

    system_packages: list[str]
    setup: str
    build_requires: list[str]
    build_tools: list[str]
    test_requires: list[str]
    image_packages: list[str]
    image_requires: list[str]
    image_setup: str

    def files(self) -> Iterator[tuple[str, str]]:
        yield "setup/setup.sh", self.setup
        yield "image-setup/image-setup.sh", self.image_setup
        for path, lines in (
            ("system-packages/system-packages.txt", self.system_packages),
            ("build-requirements/requirements.txt", self.build_requires),
            ("build-requirements/build-tools.txt", self.build_tools),
            ("test-requirements/requirements.txt", self.test_requires),
            ("image-packages/image-packages.txt", self.image_packages),
            ("image-requirements/requirements.txt", self.image_requires),
        ):
            yield path, "".join(f"{line}\n" for line in lines)


@dataclass(frozen=True)
class LockSettings(StepSettings):
    """The lines that each RUN installs from versions.lock. Without that file, all are empty."""

    folder = "lock"

    locked_tools: list[str]
    locked_libraries: list[str]
    locked_torch: list[str]
    locked_companions: list[str]
    locked_build: list[str]
    hashes: dict[str, list[str]]
    """Those of every target's releases, so that targets.json holds them once."""

    def files(self) -> Iterator[tuple[str, str]]:
        for path, lines in (
            ("tools/locked.txt", self.locked_tools),
            ("libraries/locked.txt", self.locked_libraries),
            ("torch/locked.txt", self.locked_torch),
            ("build-requirements/companions.txt", self.locked_companions),
            ("build-requirements/locked.txt", self.locked_build),
        ):
            hashed = (" --hash=".join([line, *self.hashes.get(line, ())]) for line in lines)
            yield path, "".join(f"{line}\n" for line in hashed)


@dataclass(frozen=True)
class SourceSettings(StepSettings):
    """For a package that has a "source". Only a plain Docker build fetches that in a step."""

    folder = "source"

    source: str
    locked_source: list[str]
    """The fields of its Pin, or nothing."""
    patches: list[str]
    """Their paths in the context."""


@dataclass(frozen=True)
class ToolchainSettings(StepSettings):
    folder = "toolchain"

    cuda: str | None
    gcc_range: list[int] | None
    """The oldest and the newest major GCC version that this CUDA release accepts."""
    host_compiler: str
    torch: str | None
    gcc_for_torch: str | None
    """The oldest GCC that this torch's headers compile with."""


@dataclass(frozen=True)
class CompileSettings(StepSettings):
    folder = "compile"

    name: str
    package_dir: str
    backend: str
    backend_path: list[str]
    declared_requires: list[str]
    """The build requirements that pip would install too."""
    manifests_requires: list[str]
    config_settings: dict[str, list[str]]
    env: dict[str, str]
    build_args: dict[str, str]
    """The manifest's values. A build argument of the same name wins."""
    before_build: str
    is_locked: bool
    """Whether versions.lock has installed all that the backend may ask for."""
    incremental: bool
    job_memory_gb: float
    nvcc_threads: int
    cuda: str | None
    assume_gpu: bool
    force_gpu_archs: bool
    warn_of_ignored_gpus: bool
    other_packages: list[str]
    """The repository's other distributions, which must never come from an index."""
    may_be_pure: bool
    """Whether native sources in its folder may belong to another package."""
    git_tag_prefix: str
    """The prefix, such as "v", of the tag that stands for VBUILD_VERSION."""
    rendered_files: list[str]
    """Paths that `vbuild render` may have written. Rendered files do not count as sources."""


@dataclass(frozen=True)
class RepairSettings(StepSettings):
    folder = "compile"
    file = "repair.json"

    manylinux: str
    external_libs: list[str]
    label: str
    labels_pure_wheel: bool
    strip: bool
    pin_torch: bool | None
    cuda: str | None
    cuda_libs: str | None


@dataclass(frozen=True)
class CheckSettings(StepSettings):
    folder = "check"

    manylinux: str
    abi: str | None
    cuda: str | None
    cuda_libs: str
    pin_torch: bool | None
    device_code: str
    allow: list[str]
    max_size_mb: float | None
    external_libs: list[str]
    must_contain: list[str]
    package_dir: str
    other_package_dirs: dict[str, str]
    """The folder of each other package of the repository, by its name."""
    imports: list[str]
    command: str
    timeout_minutes: float | None


@dataclass(frozen=True)
class ImageSettings(StepSettings):
    folder = "image"

    imports: list[str]
    user: str
    entrypoint: list[str]
    """Empty if the image has none, or if its check is waived."""


@dataclass(frozen=True)
class TransferSettings(StepSettings):
    """The settings for importing an exported cache mount."""

    folder = "transfer"

    tool: str
    shard: str | None
    """For an import: the name of the export, if a shard has made it."""
    is_unfinished: bool
    """For an export: whether its build was stopped by the time limit."""


@dataclass(frozen=True)
class TargetSettings:
    install: InstallSettings
    lock: LockSettings
    source: SourceSettings
    toolchain: ToolchainSettings
    compile: CompileSettings
    repair: RepairSettings
    check: CheckSettings
    image: ImageSettings

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> TargetSettings:
        return cls(
            InstallSettings(**data["install"]),
            LockSettings(**data["lock"]),
            SourceSettings(**data["source"]),
            ToolchainSettings(**data["toolchain"]),
            CompileSettings(**data["compile"]),
            RepairSettings(**data["repair"]),
            CheckSettings(**data["check"]),
            ImageSettings(**data["image"]),
        )

    def stages(self) -> list[StepSettings]:
        return [getattr(self, field.name) for field in fields(self)]


def write_settings(settings: StepSettings, root: Path, *, send_events: bool) -> None:
    files = dict(settings.files())
    if send_events and not isinstance(settings, (InstallSettings, LockSettings)):
        files[f"{settings.folder}/{SEND_EVENTS}"] = ""
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode("utf-8", "surrogateescape"))
        # File modes are part of the cache key, which must not depend on the user's umask.
        path.parent.chmod(0o755)
        path.chmod(0o644)
