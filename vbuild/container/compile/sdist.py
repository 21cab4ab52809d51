"""The source archive, and the list of sources that it must hold."""

import json
import os
from pathlib import Path

from vbuild.container.compile import repositories
from vbuild.container.compile.backend import install_requirements
from vbuild.container.compile.fresh_build import FreshBuild
from vbuild.container.compile.reuse.record import Record, digest_of
from vbuild.container.compile.workspace import Workspace
from vbuild.container.observe.actions import Role
from vbuild.container.paths import OUT
from vbuild.container.secrets import read_secret
from vbuild.protocol.arguments import RUN_SECRET, RunArguments, RunLimits
from vbuild.protocol.settings import SOURCES_READ


def list_sources_read(record: Record | None, workspace: Workspace) -> None:
    """List the sources that the build read, with their digests, in a file next to the wheel.

    The file holds `null` if the build was not observed. pip does not run "before_build", so files
    that only it read are left out, and files that it wrote count as sources.
    """
    listed = None
    if record:
        actions, inside = record.actions.values(), f"{workspace.tree}/"
        known = {path: content.digest for path, content in workspace.contents().items()}
        made = {path for action in actions if action.role is Role.SCRIPT for path in action.outputs}
        read = {
            path
            for action in actions
            if action.role is not Role.SCRIPT and not action.only_asks_git
            for path in action.reads
        }
        listed = {
            path.removeprefix(inside): known.get(path) or digest_of(path)
            for path in sorted(read)
            if path in known or (path in made and path.startswith(inside) and Path(path).is_file())
            # Skip .gitignore and the like. A backend reads them only to choose the sdist's files.
            if not Path(path).name.startswith(".git")
        }
    (workspace.output / SOURCES_READ).write_text(json.dumps(listed))


def make_sdist() -> None:
    build = FreshBuild.in_empty_folder(RunArguments.from_environment(os.environ))
    build.run_before_build()
    backend, config = build.prepare_backend(RunLimits.from_secret(read_secret(RUN_SECRET)))
    if build.settings.backend.startswith("mesonpy"):
        repositories.commit_sources(build.workspace.top)
    install_requirements(backend.sdist_requires(config))
    OUT.mkdir(parents=True, exist_ok=True)
    backend.build_sdist(OUT, config)
