"""`--shard`: compile a share of a target's files, and export those objects."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from vbuild.build.remote_cache import compiler_caches, layers
from vbuild.build.rendered import mounts, wheel
from vbuild.build.rendered.requests import Requests
from vbuild.build.scheduling.job import Job
from vbuild.engine.failures import SolveError
from vbuild.engine.solve import Request
from vbuild.errors import InputError, TimeLimitError
from vbuild.manifest import Manifest
from vbuild.plan import Target, wheel_maker
from vbuild.project import Project
from vbuild.protocol.settings import FOR_SHARD
from vbuild.render.packages import needed_to_compile


def shardable(manifest: Manifest, project: Project, targets: list[Target]) -> list[Target]:
    """Return the targets that can be sharded. A shard has no wheels of other packages to use."""
    own = [
        target
        for target in targets
        if not (target.settings.dockerfile or needed_to_compile(manifest, project, target))
        if wheel_maker(target, targets) is target
    ]
    if not own:
        raise InputError(
            f"cannot divide the compiles of {targets[0].name}",
            where="--shard",
            hint="That is not possible with a Dockerfile of your own, or for a package whose "
            "build requires another of the manifest's packages.",
        )
    return own


def only_compile(request: Request) -> Request:
    return replace(request, stage="build", output="type=cacheonly")


def compile_share(job: Job, requests: Requests) -> None:
    job.warn_of_overload()
    compiler_caches.import_caches(job, requests, ccache=True)
    request = only_compile(wheel.wheel_request(job, requests, None))
    try:
        layers.build_with(job, request, partial(wheel.solve, job, requests, purpose=FOR_SHARD))
    except TimeLimitError:
        compiler_caches.export_caches(job, requests, ccache=True)
        raise
    except SolveError:
        with layers.as_warning(job, "the objects that this shard has finished are lost"):
            compiler_caches.export_caches(job, requests, ccache=True)
        raise
    compiler_caches.export_caches(job, requests, ccache=True)
    if job.compile_log_clipped:
        with suppress(TimeLimitError):
            mounts.fetch_log(job, requests)
