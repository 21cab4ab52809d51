"""The values that change from one run to the next, and so cannot be in a rendered file."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import NamedTuple

# Users set these build arguments themselves, so the steps read them from their environment.
GPU_ARCHS = "TORCH_CUDA_ARCH_LIST"
RUST_URL = "VBUILD_RUST_URL"
TORCH_INDEX_URL = "VBUILD_TORCH_INDEX_URL"
RUN_SECRET = "vbuild-run"
MOST_SHARDS = 128
# With one of these, the compile step prepares a shell, an sdist or a shard instead of a wheel.
FOR_SHELL, FOR_SDIST, FOR_SHARD = "shell", "sdist", "shard"
# With this, it only asks the backend what it requires.
FOR_PIN = "pin"
# With this, it makes the wheel, and lists the sources that went into it.
FOR_EDITABLE = "editable"


@dataclass(frozen=True)
class RunArguments:
    """Each field is an optional build argument: `version` is VBUILD_VERSION, and so on."""

    version: str | None = None
    commit: str | None = None
    dirty: str | None = None
    epoch: str | None = None
    """The user's SOURCE_DATE_EPOCH, renamed to keep it out of every WORKDIR's cache key."""
    nonce: str | None = None
    """Set by --no-cache, to run the compile again with empty caches."""
    purpose: str | None = None
    """One of the FOR_ words above, and then any words that this purpose needs."""
    sdist: str | None = None
    """The name of an archive in the folder of the sources, to build the wheel from."""

    @classmethod
    def from_environment(cls, env: Mapping[str, str]) -> RunArguments:
        return cls(**{own.name: env.get(_variable(own.name)) or None for own in fields(cls)})

    def as_build_args(self) -> dict[str, str]:
        return {_variable(name): value for name, value in asdict(self).items() if value}


def _variable(name: str) -> str:
    return f"VBUILD_{name.upper()}"


class Shard(NamedTuple):
    number: int
    """Counted from 1."""
    total: int

    @classmethod
    def parse(cls, text: str) -> Shard:
        found = re.fullmatch(r"([0-9]{1,3})/([0-9]{1,3})", text.strip())
        if not found or not 1 <= int(found[1]) <= int(found[2]) <= MOST_SHARDS:
            raise ValueError(
                f'"{text}" is not a shard: write I/N, from 1/N to N/N, with N up to {MOST_SHARDS}'
            )
        return cls(int(found[1]), int(found[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


@dataclass(frozen=True)
class RunLimits:
    """The compile's resource limits. They are passed as a secret, to stay out of cache keys."""

    id: str
    """Names this run's log and its own pool of compile slots. It is hexadecimal."""
    cpus: int | None = None
    memory: int | None = None
    jobs: int | None = None
    job_variables: dict[str, str] = field(default_factory=dict)
    deadline: float | None = None
    """For `--time-limit`: when the compile must stop, in seconds since 1970."""
    refresh: bool = False
    """For `--pull`: whether the backend's requirements must not come from cached index pages."""

    @classmethod
    def from_secret(cls, text: str) -> RunLimits:
        return cls(**json.loads(text))

    def as_secret(self) -> str:
        return json.dumps(asdict(self))
