"""The command-line options of a build. `vbuild build --help` describes each field."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vbuild.common.protocol.arguments import Shard


@dataclass(frozen=True)
class Options:
    out_dir: Path | None = None
    jobs: int | None = None
    max_builds: int = 8
    lock_timeout: float | None = None
    keep_going: bool = False
    require_clean: bool = False
    progress: str = "auto"
    release_tag: str | None = None
    sdist: bool = False
    verify: bool = False
    from_wheels: Path | None = None
    shard: Shard | None = None
    time_limit: float | None = None

    builder: Sequence[str] = ()
    build_arg: Sequence[str] = ()
    secret: Sequence[str] = ()
    ssh: Sequence[str] = ()
    network: str | None = None
    no_cache: bool = False
    pull: bool = False
    cache_scope: str | None = None
    cache_from: Sequence[str] = ()
    cache_to: Sequence[str] = ()

    mirror: str | None = None
    ca_bundle: Path | None = None
    index_url: str | None = None
    extra_index_url: Sequence[str] = ()
    torch_index_url: str | None = None
    ccache_remote: str | None = None
    ccache_url: str | None = None
    rust_url: str | None = None
    python_url: str | None = None
    environment: Path | None = field(default=None, repr=False)
    """Where `vbuild install` installs, for its pip.conf. The repr is a cache key, so omits it."""

    package: Sequence[str] = ()
    image: bool = False
    image_name: Sequence[str] = ()
    tag: Sequence[str] = ()
    push: bool = False
    sbom: str | None = None
    provenance: str | None = None

    @classmethod
    def from_environment(cls) -> "Options":
        """Return how to reach a package's "source", for a command that has no flags for that."""
        ca_bundle = os.environ.get("VBUILD_CA_BUNDLE")
        return cls(
            ca_bundle=Path(ca_bundle) if ca_bundle else None,
            index_url=os.environ.get("VBUILD_INDEX_URL") or None,
            extra_index_url=os.environ.get("VBUILD_EXTRA_INDEX_URL", "").split(),
        )
