"""`--sdist`: make the source archive, and prove it by building each wheel from it again."""

import os
import shutil
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import parse_sdist_filename
from packaging.version import Version

from vbuild.common.protocol.arguments import FOR_SDIST, RunArguments
from vbuild.common.protocol.files import only_wheel
from vbuild.common.wheelcheck.findings import some
from vbuild.common.wheelcheck.labels import add_label
from vbuild.common.wheelcheck.tags import version_of
from vbuild.core.engine.failures import SolveError
from vbuild.core.engine.solve import to_folder
from vbuild.core.errors import BuildError
from vbuild.core.jobs.job import Job
from vbuild.core.jobs.publishing import copy_atomically, set_aside
from vbuild.core.jobs.rendered.wheel import for_purpose, link_into
from vbuild.core.render.layout import REPAIRED_STAGE, SOURCES_STAGE

_ADD_FILES = (
    "Add what is missing where the backend looks: MANIFEST.in for setuptools, sdist.include for "
    'scikit-build-core, include for maturin. pip runs no "before_build", and installs only the '
    "build requirements of pyproject.toml."
)
_KEEP_VERSION = (
    "pip builds without git. Have the project read its version from a file of the archive, such "
    "as PKG-INFO."
)
_SHOWN = 12


def make_sdist(job: Job, jobs: Sequence[Job]) -> Path:
    """Make the archive with `job`, and publish it once each of `jobs` has built from it."""
    assert job.compile_request, "a package's first job always compiles"
    folder = job.folder / "sdist"
    job.solve(for_purpose(job.compile_request, FOR_SDIST, folder), with_layers=True)
    (archive,) = folder.iterdir()
    for other in (other for other in jobs if other.compile_request):
        try:
            _check_wheel(archive, _build_from(archive, other), other)
        except BuildError as error:
            error.message += f"\n  {set_aside(job, archive, 'archive')}"
            raise
    with job.locks.output(job.run.project.name, job.run.out_dir):
        return copy_atomically(archive, job.run.out_dir, job.target.name, job.run.stop)[0]


def _build_from(archive: Path, job: Job) -> Path:
    request, folder = job.compile_request, job.folder / "from-sdist"
    assert request
    # The checkout's sources go along, because "before_build" runs on those.
    sources, given = job.folder / "with-sdist", request.contexts[SOURCES_STAGE]
    shutil.copytree(given, sources, copy_function=os.link)
    link_into(sources, archive)
    request = request.with_contexts({SOURCES_STAGE: sources})
    request = request.with_arguments(RunArguments(sdist=archive.name).as_build_args())
    job.note(f"building the wheel again, from {archive.name}")
    try:
        request = replace(request, stage=REPAIRED_STAGE, output=to_folder(folder))
        job.solve_again(request, "build it again, from the sdist")
    except SolveError as error:
        if error.command_failed:
            error.message = f"{job.target.name} does not build from {archive.name}: {error.message}"
            error.hint = _ADD_FILES
        raise
    return only_wheel(folder)


def _check_wheel(archive: Path, wheel: Path, job: Job) -> None:
    """Raise unless the wheel from the archive has the checked wheel's version and files."""
    assert job.checked_wheel
    built, checked = version_of(wheel.name), version_of(job.checked_wheel.name)
    stated = _version_in_name(archive)
    if built != checked or built not in (str(stated), add_label(stated, job.target.label)):
        raise BuildError(
            f"the archive {archive.name} builds version {built}, and the checkout {checked}",
            hint=_KEEP_VERSION,
        )
    if missing := sorted(_installed_files(job.checked_wheel) - _installed_files(wheel)):
        message = f"the wheel from {archive.name} lacks {some(missing, _SHOWN)}"
        raise BuildError(message, hint=_ADD_FILES)


def _version_in_name(archive: Path) -> Version:
    try:
        return parse_sdist_filename(archive.name)[1]
    except ValueError as error:
        hint = "Use a newer release of the backend."
        raise BuildError(f"pip would pass over the archive: {error}", hint=hint) from error


def _installed_files(wheel: Path) -> set[str]:
    """Leave out metadata, git's own files, and bundled libraries, whose names have a hash."""
    with zipfile.ZipFile(wheel) as content:
        paths = [Path(member.filename) for member in content.infolist() if not member.is_dir()]
    return {
        str(path)
        for path in paths
        if not (path.parts[0].endswith((".dist-info", ".libs")) or path.name.startswith(".git"))
    }
