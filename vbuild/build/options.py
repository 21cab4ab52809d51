"""What the command line says about a build. `vbuild build --help` describes each field."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    out_dir: Path | None
    jobs: int | None
    max_builds: int
    lock_timeout: float | None
    keep_going: bool
    require_clean: bool
    progress: str

    builder: Sequence[str]
    build_arg: Sequence[str]
    secret: Sequence[str]
    ssh: Sequence[str]
    network: str | None
    no_cache: bool
    pull: bool
    cache_from: Sequence[str]
    cache_to: Sequence[str]

    mirror: str | None
    ca_bundle: Path | None
    index_url: str | None
    extra_index_url: Sequence[str]
    torch_index_url: str | None
    ccache_remote: str | None
    ccache_url: str | None
    rust_url: str | None
    python_url: str | None

    image: bool
    tag: Sequence[str]
    push: bool
    sbom: str | None
    provenance: str | None
