"""Import and export a target's layers, through BuildKit's own cache backends."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from vbuild.core.engine.failures import registry_hint
from vbuild.core.engine.solve import Request
from vbuild.core.errors import BuildError, EngineError
from vbuild.core.jobs.job import Job
from vbuild.core.jobs.remote_cache.locations import CacheLocation, locations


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


def find_imports(job: Job) -> None:
    """Give the job the flags that import its target's layers from each --cache-from."""
    options, name = job.run.options, _layers_name(job)
    for location in [] if options.no_cache else locations(options, write=False):
        if not location.folder or _has_layers(location, name):
            job.layer_flags.append(location.layers(name, write=False))
        # Shards export no layers.
        elif not job.has_shards:
            job.warn(f"{location} has no layers for this target, so they are built")


def _has_layers(location: CacheLocation, name: str) -> bool:
    """Say whether a folder has this target's layers. An unreadable index would fail the build."""
    try:
        return f'"{location.tag(name)}"' in Path(f"{location.folder}/layers/index.json").read_text()
    except (OSError, ValueError):
        return False


def export(job: Job, request: Request) -> None:
    """Export the layers in a second, fully cached build, which cannot delay or fail a wheel."""
    for location in [] if job.builder.has_classic_store else locations(job.run.options, write=True):
        flags = [*request.flags, *job.layer_flags, location.layers(_layers_name(job), write=True)]
        with (
            as_warning(job, f"the layers were not exported to {location}"),
            locked(job, location, write=True),
        ):
            job.solve(replace(request, output="type=cacheonly", flags=flags))
