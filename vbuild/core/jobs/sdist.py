"""`--sdist`: the source archive, checked against what the wheels' builds read."""

import json
import os
import tarfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from vbuild.common.protocol.arguments import FOR_SDIST, RunArguments
from vbuild.common.protocol.files import content_id, stream_digest
from vbuild.common.protocol.settings import SOURCES_READ
from vbuild.core.engine.solve import Request, to_folder
from vbuild.core.errors import BuildError
from vbuild.core.jobs.job import Job
from vbuild.core.jobs.publishing import copy_atomically, set_aside

# The sdist step gets empty cache mounts, so it does not disturb those of the wheel.
_PREFIX = "sdist/"
_SHOWN = 12


def fetch_sources_read(job: Job, request: Request) -> None:
    """Fetch the list of sources that the build read. `request` has just compiled the wheel."""
    folder = job.folder / "sources-read"
    job.solve(
        replace(request, stage="vbuild-sources-read", output=to_folder(folder)), with_layers=True
    )
    if (read := json.loads((folder / SOURCES_READ).read_bytes())) is None:
        raise BuildError(
            "the source archive cannot be checked, because the build could not be observed",
            hint="Build it on a native builder. The wheel has passed, and is in the output folder.",
        )
    job.sources_read, job.compile_request = read, request


def make_sdist(job: Job, jobs: Sequence[Job]) -> Path:
    """Build the sdist with `job`, and check that it has every file that `jobs` read."""
    request, folder = job.compile_request, job.folder / "sdist"
    assert request, "a package's first job always compiles"
    purpose = RunArguments(purpose=FOR_SDIST).as_build_args()
    request = request.with_arguments({**purpose, "VBUILD_CACHE_PREFIX": _PREFIX})
    job.solve(replace(request, stage="repaired", output=to_folder(folder)), with_layers=True)
    (archive,) = folder.iterdir()
    read = {name: digest for other in jobs for name, digest in other.sources_read.items()}
    project = job.run.project
    package = os.path.relpath(project.package_of(job.target.package).folder, project.context)
    if missing := missing_from(archive, read, package):
        more = [f"and {len(missing) - _SHOWN} more"] if len(missing) > _SHOWN else []
        lines = [f"{archive.name} lacks files that the build read:", *missing[:_SHOWN], *more]
        raise BuildError(
            "\n  ".join([*lines, set_aside(job, archive, "archive")]),
            hint="Add them where the backend looks: MANIFEST.in for setuptools, sdist.include for "
            "scikit-build-core, include for maturin. They must be inside the package's folder.",
        )
    with job.locks.output(job.run.project.name, job.run.out_dir):
        return copy_atomically(archive, job.run.out_dir, job.target.name, job.run.stop)[0]


def missing_from(archive: Path, read: dict[str, str], package: str) -> list[str]:
    """Return the files in `read` that the archive lacks.

    `read` maps each path to its digest. Those paths and `package` are relative to the context.
    """
    with tarfile.open(archive) as tar:
        members = [member for member in tar if not member.isdir()]
        names = {member.name.partition("/")[2] for member in members}
        absent = [name for name in read if os.path.relpath(name, package) not in names]
        # maturin moves the package's files, and brings in crates from outside its folder.
        wanted = {PurePosixPath(name).name for name in absent}
        elsewhere = {
            (base, content_id(stream_digest(content)))
            for member in members
            if (base := PurePosixPath(member.name).name) in wanted and member.isfile()
            if "Cargo.toml" in map(os.path.basename, names) and (content := tar.extractfile(member))
        }
    return sorted(
        name for name in absent if (PurePosixPath(name).name, read[name]) not in elsewhere
    )
