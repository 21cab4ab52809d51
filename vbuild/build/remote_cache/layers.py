"""Import and export a target's layers, through BuildKit's own cache backends."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from vbuild.build.remote_cache.locations import CacheLocation, locations
from vbuild.build.scheduling.job import Job
from vbuild.engine.failures import SolveError, registry_hint
from vbuild.engine.solve import Request
from vbuild.errors import BuildError, EngineError


@contextmanager
def as_warning(job: Job, what: str) -> Iterator[None]:
    """Turn a failure into a warning that starts with `what`.

    That includes a lost connection: if the builder is gone, the next step that needs it fails.
    """
    try:
        yield
    except (BuildError, EngineError) as error:
        hint = registry_hint(error.message)
        job.warn(f"{what}: {error.message}" + (f"\n{hint}" if hint else ""))
    except OSError as error:
        job.warn(f"{what}: {error}")


def locked(job: Job, location: CacheLocation, *, write: bool) -> AbstractContextManager[None]:
    return (
        job.locks.cache_folder(location.folder, write=write) if location.folder else nullcontext()
    )


def _layers_name(job: Job) -> str:
    return f"{job.run.project.name}-{job.target.name}"


def build_with(job: Job, request: Request, build: Callable[[Request], None]) -> Request:
    """Build with the imported layers, or without them if that fails. Return the request used."""
    options, name = job.run.options, _layers_name(job)
    sources = [] if options.no_cache else locations(options, write=False)
    for location in [
        location for location in sources if location.folder and not _has_layers(location, name)
    ]:
        # Shards export no layers.
        if not job.has_shards:
            job.warn(f"{location} has no layers for this target, so they are built")
        sources.remove(location)
    flags = [location.layers(name, write=False) for location in sources]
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


def _has_layers(location: CacheLocation, name: str) -> bool:
    """Say whether a folder has this target's layers. An unreadable index would fail the build."""
    try:
        return f'"{location.tag(name)}"' in Path(f"{location.folder}/layers/index.json").read_text()
    except (OSError, ValueError):
        return False


def export(job: Job, request: Request) -> None:
    """Export the layers in a second, fully cached build, which cannot delay or fail a wheel."""
    for location in [] if job.builder.has_classic_store else locations(job.run.options, write=True):
        flags = [*request.flags, location.layers(_layers_name(job), write=True)]
        with (
            as_warning(job, f"the layers were not exported to {location}"),
            locked(job, location, write=True),
        ):
            job.solve(replace(request, output="type=cacheonly", flags=flags))
