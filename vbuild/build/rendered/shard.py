"""`--shard`: compile a share of a target's files, and export those objects."""

from contextlib import suppress
from dataclasses import replace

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
    """A shard has no wheel of another package to compile with."""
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
    assert job.run.options.shard
    number = job.run.options.shard.number
    job.warn_of_overload()
    compiler_caches.import_caches(job, requests, ccache=True)
    requests.stage_settings(job.target, purpose=FOR_SHARD)
    try:
        layers.build_with(job, only_compile(wheel.wheel_request(job, requests, None)), job.solve)
    except (SolveError, TimeLimitError):
        with layers.as_warning(job, "what this shard has finished is lost"):
            compiler_caches.export_share(job, requests, number)
        raise
    compiler_caches.export_share(job, requests, number)
    if job.compile_log_clipped:
        with suppress(TimeLimitError):
            mounts.fetch_log(job, requests)
