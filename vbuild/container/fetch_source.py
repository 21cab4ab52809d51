"""In a plain Docker build, fetch and patch a package's "source". `vbuild build` does it itself."""

import os
import tempfile
from pathlib import Path

from vbuild.common.protocol.settings import SourceSettings
from vbuild.common.sources import Pin, SourceError, spec
from vbuild.common.sources.fetch import fetch
from vbuild.common.sources.patches import apply_patches
from vbuild.common.sources.web import PYPI, Network
from vbuild.container.paths import OUT
from vbuild.container.reporting import StepError

_CONTEXT = Path("/context")


def fetch_source() -> None:
    settings, env = SourceSettings.load(), os.environ
    indexes = [*env.get("VBUILD_EXTRA_INDEX_URL", "").split(), env.get("VBUILD_INDEX_URL") or PYPI]
    network = Network(indexes, env.get("NETRC"), env.get("SSL_CERT_FILE"))
    locked = Pin(*settings.locked_source) if settings.locked_source else None
    with tempfile.TemporaryDirectory() as scratch:
        try:
            _, tree = fetch(spec.parse(settings.source), locked, Path(scratch), network)
            apply_patches(
                tree, [(name, (_CONTEXT / name).read_bytes()) for name in settings.patches]
            )
        except SourceError as error:
            raise StepError(f"{settings.source}: {error.message}\n{error.hint}") from error
        tree.rename(OUT)
