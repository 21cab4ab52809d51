"""The source archive, and the list of sources that it must hold."""

import json
from pathlib import Path

from vbuild.common.protocol.arguments import RUN_SECRET, RunLimits
from vbuild.common.protocol.files import content_id, file_digest
from vbuild.common.protocol.settings import SOURCES_READ
from vbuild.container.compile import observing, repositories
from vbuild.container.compile.fresh_build import FreshBuild
from vbuild.container.compile.workspace import Workspace
from vbuild.container.paths import OUT
from vbuild.container.replay.session import Session
from vbuild.container.secrets import read_secret

# Apart from the wheel, so that the list is not in the cache key of the checks.
_READ = OUT.with_name("read")


def list_sources_read(session: Session | None, workspace: Workspace) -> None:
    """List the sources that the build read, with their digests.

    The file holds `null` if the build was not observed. pip does not run "before_build", so files
    that only it read are left out, and files that it wrote count as sources.
    """
    listed = None
    if session and not session.tally.blind_spots:
        sources, script = workspace.state.files, session.outermost.get(observing.BEFORE_BUILD)
        read = observing.notes(session, observing.READ, observing.REQUIRES, observing.BACKEND)
        listed = {}
        for path in map(Path, sorted(read)):
            name = str(path.relative_to(workspace.tree))
            # Skip .gitignore and the like. A backend reads them only to choose the sdist's files.
            if path.name.startswith(".git"):
                continue
            if name in sources:
                listed[name] = sources[name].digest
            elif script and str(path) in script.seen.before and path.is_file():
                listed[name] = content_id(file_digest(path))
    _READ.mkdir(parents=True, exist_ok=True)
    (_READ / SOURCES_READ).write_text(json.dumps(listed))


def make_sdist() -> None:
    build = FreshBuild.in_empty_folder()
    build.run_before_build()
    backend, _ = build.prepare_backend(RunLimits.from_secret(read_secret(RUN_SECRET)))
    if build.settings.backend.startswith("mesonpy"):
        repositories.commit_sources(build.workspace.top)
    backend.install_requirements("sdist")
    OUT.mkdir(parents=True, exist_ok=True)
    backend.build_sdist(OUT)
