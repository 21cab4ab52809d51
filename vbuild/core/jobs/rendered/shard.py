"""`--shard`: compile a share of a target's files, and export those objects."""

from dataclasses import replace

from vbuild.common.protocol.arguments import FOR_SHARD, RunArguments
from vbuild.core.engine.failures import SolveError
from vbuild.core.engine.solve import Request
from vbuild.core.errors import InputError, TimeLimitError
from vbuild.core.jobs.job import Job
from vbuild.core.jobs.remote_cache import compiler_caches, layers
from vbuild.core.jobs.rendered import mounts
from vbuild.core.jobs.run import Run
from vbuild.core.manifest import Manifest
from vbuild.core.plan import Target, wheel_maker
from vbuild.core.project import Project
from vbuild.core.render.packages import needed_to_compile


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


def for_shard(run: Run, request: Request) -> Request:
    # The run's id makes the step run. Its result goes to a cache mount, which is in no cache key.
    purpose = RunArguments(purpose=f"{FOR_SHARD} {run.options.shard} {run.id}")
    request = replace(request, stage="build", output="type=cacheonly")
    return request.with_arguments(purpose.as_build_args())


def compile_share(job: Job) -> None:
    with job.locked():
        job.warn_of_overload()
        compiler_caches.import_caches(job, ccache=True)
        layers.find_imports(job)
        try:
            job.solve(for_shard(job.run, job.request()), with_layers=True)
        except TimeLimitError:
            compiler_caches.export_caches(job, ccache=True)
            raise
        except SolveError:
            with layers.as_warning(job, "the objects that this shard has finished are lost"):
                compiler_caches.export_caches(job, ccache=True)
            raise
        compiler_caches.export_caches(job, ccache=True)
        mounts.fetch_clipped_log(job)
