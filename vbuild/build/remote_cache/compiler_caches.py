"""Import and export the cache mounts that hold compiled code. BuildKit exports only layers."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from vbuild.build.remote_cache.layers import as_warning, locked
from vbuild.build.remote_cache.locations import CacheLocation, locations
from vbuild.build.rendered import mounts
from vbuild.build.rendered.requests import Requests
from vbuild.build.scheduling.job import Job
from vbuild.engine import registry
from vbuild.engine.solve import fields, to_folder
from vbuild.errors import BuildError
from vbuild.render.settings import uses_rust


def _mounts(job: Job, *, ccache: bool) -> Iterator[tuple[tuple[str, str], str]]:
    """Each mount's tool and scope, and its name in an exported cache."""
    project, target = job.run.project, job.target
    scopes = {"ccache": target.family} if ccache else {}
    if uses_rust(project, target.variant):
        scopes["cargo-target"] = target.name
    for tool, scope in {} if job.run.options.no_cache else scopes.items():
        yield (tool, scope), f"{project.name}-{scope}-{tool}"


def import_caches(job: Job, requests: Requests, *, ccache: bool) -> None:
    """`ccache` is set for the first of the targets that share one."""
    for location in locations(job.run.options, write=False):
        for mount, name in _mounts(job, ccache=ccache):
            with ExitStack() as stack:
                stack.enter_context(as_warning(job, f"no compiler cache comes from {location}"))
                stack.enter_context(locked(job, location, write=False))
                exported = _source(job, location, name)
                job.solve(
                    mounts.request(job, requests, "import", mount, "type=cacheonly", exported)
                )


def _source(job: Job, location: CacheLocation, name: str) -> Path | str:
    if not location.folder:
        # By digest: for a tag, an engine would take the image that it once had.
        image = location.image(name)
        return f"docker-image://{image}@{registry.digest(job.builder.docker, image)}"
    if not (folder := location.folder / location.tag(name)).is_dir():
        raise BuildError("it has none for this target")
    return folder


def export_caches(job: Job, requests: Requests, *, ccache: bool) -> None:
    """`ccache` is set for the last of the targets that share one."""
    for location in locations(job.run.options, write=True):
        for mount, name in _mounts(job, ccache=ccache):
            folder = job.folder / "exported"
            pushed = fields(type="image", name=location.image(name), push="true", unpack="false")
            output = to_folder(folder) if location.folder else pushed
            with as_warning(job, f"the compiler cache was not exported to {location}"):
                job.solve(mounts.request(job, requests, "export", mount, output))
                if location.folder:
                    with locked(job, location, write=True):
                        _replace(folder, location.folder / location.tag(name))


def _replace(new: Path, folder: Path) -> None:
    draft = folder.with_name(f".{folder.name}.tmp")
    shutil.rmtree(draft, ignore_errors=True)
    shutil.copytree(new, draft, copy_function=shutil.copyfile)
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)
