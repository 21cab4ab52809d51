"""Open a manifest's project, as every command does."""

from collections.abc import Sequence
from pathlib import Path

from vbuild.core.jobs.options import Options
from vbuild.core.manifest import Manifest
from vbuild.core.plan import Target
from vbuild.core.project import Project
from vbuild.core.project.reading import read_project


def open_project(
    manifest: Manifest, targets: Sequence[Target] | None = None, options: Options | None = None
) -> Project:
    """`targets` are those that the command is about. Default: all."""

    def fetch(key: str) -> Path:
        # Few manifests need this, and its imports are slow.
        from vbuild.core.jobs.fetching import patched_package

        return patched_package(manifest, options or Options.from_environment(), key)

    wanted = None if targets is None else {target.package for target in targets}
    return read_project(manifest, fetch, wanted)
