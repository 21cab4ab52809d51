"""Carry layers and compiler caches between machines. Whatever fails here is only a warning."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from vbuild.build import mounts
from vbuild.build.cache_places import Place, places
from vbuild.build.job import Job
from vbuild.build.recipe import Recipe
from vbuild.engine import registry
from vbuild.engine.failures import SolveError
from vbuild.engine.solve import Request, fields, to_folder
from vbuild.errors import BuildError
from vbuild.render.arguments import uses_rust
from vbuild.render.layout import cache_id


@contextmanager
def _forgiving(job: Job, what: str) -> Iterator[None]:
    try:
        yield
    except (BuildError, OSError) as error:
        job.warn(f"{what}: {error.message if isinstance(error, BuildError) else error}")


def _locked(job: Job, place: Place, *, write: bool) -> AbstractContextManager[None]:
    return job.locks.cache_folder(place.folder, write=write) if place.folder else nullcontext()


def _layers_name(job: Job) -> str:
    return f"{job.run.project.name}-{job.target.name}"


def with_layers(job: Job, request: Request, build: Callable[[Request], None]) -> Request:
    """Build with the imported layers, or without if they are damaged. Return what worked."""
    options, name = job.run.options, _layers_name(job)
    sources = [] if options.no_cache else places(options, write=False)
    for place in [place for place in sources if place.folder and not _has_layers(place, name)]:
        job.warn(f"{place} has no layers for this target, so they are built")
        sources.remove(place)
    flags = [place.layers(name, write=False) for place in sources]
    cached = replace(request, flags=[*request.flags, *flags])
    try:
        build(cached)
    except SolveError as error:
        if not flags or error.command_failed:
            raise
        job.warn(f"building again without the layers of --cache-from: {error.message}")
        build(request)
        return request
    return cached


def _has_layers(place: Place, name: str) -> bool:
    """buildx ends the build over an index that it cannot read."""
    try:
        return f'"{place.tag(name)}"' in Path(f"{place.folder}/layers/index.json").read_text()
    except (OSError, ValueError):
        return False


def export_layers(job: Job, request: Request) -> None:
    """A second build, all from the cache: the wheel does not wait for it, or depend on it."""
    for place in places(job.run.options, write=True):
        flags = [*request.flags, place.layers(_layers_name(job), write=True)]
        with (
            _forgiving(job, f"the layers were not exported to {place}"),
            _locked(job, place, write=True),
        ):
            job.solve(replace(request, output="type=cacheonly", flags=flags))


def _mounts(job: Job, *, ccache: bool) -> Iterator[tuple[str, str]]:
    """Each mount's id, and its name in an exported cache."""
    project, target = job.run.project, job.target
    scopes = {"ccache": target.family} if ccache else {}
    if uses_rust(project, target.variant):
        scopes["cargo-target"] = target.name
    for tool, scope in {} if job.run.options.no_cache else scopes.items():
        yield cache_id(project.name, tool, scope), f"{project.name}-{scope}-{tool}"


def import_mounts(job: Job, recipe: Recipe, *, ccache: bool) -> None:
    """`ccache` is for the first of the targets that share one."""
    for place in places(job.run.options, write=False):
        for mount, name in _mounts(job, ccache=ccache):
            with ExitStack() as stack:
                stack.enter_context(_forgiving(job, f"no compiler cache comes from {place}"))
                stack.enter_context(_locked(job, place, write=False))
                contexts = {"exported": _source(job, place, name)}
                job.solve(mounts.request(job, recipe, "import", mount, "type=cacheonly", contexts))


def _source(job: Job, place: Place, name: str) -> Path | str:
    if not place.folder:
        # By digest: for a tag, an engine would take the image that it once had.
        image = place.image(name)
        return f"docker-image://{image}@{registry.digest(job.builder.docker, image)}"
    if not (folder := place.folder / place.tag(name)).is_dir():
        raise BuildError("it has none for this target")
    return folder


def export_mounts(job: Job, recipe: Recipe, *, ccache: bool) -> None:
    """`ccache` is for the last of the targets that share one."""
    for place in places(job.run.options, write=True):
        for mount, name in _mounts(job, ccache=ccache):
            folder = job.folder / "exported"
            pushed = fields(type="image", name=place.image(name), push="true", unpack="false")
            output = to_folder(folder) if place.folder else pushed
            with _forgiving(job, f"the compiler cache was not exported to {place}"):
                job.solve(mounts.request(job, recipe, "export", mount, output, {}))
                if place.folder:
                    with _locked(job, place, write=True):
                        _replace(folder, place.folder / place.tag(name))


def _replace(new: Path, folder: Path) -> None:
    draft = folder.with_name(f".{folder.name}.tmp")
    shutil.rmtree(draft, ignore_errors=True)
    shutil.copytree(new, draft, copy_function=shutil.copyfile)
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)
