"""Read or write one cache mount from outside a build."""

import os
from pathlib import Path

from vbuild.common.protocol.programs import programs_digest
from vbuild.common.protocol.settings import TransferSettings, write_settings
from vbuild.core.engine.solve import Request, to_folder
from vbuild.core.errors import BuildError, TimeLimitError
from vbuild.core.jobs.job import Job
from vbuild.core.jobs.scopes import scoped_id
from vbuild.core.render import layout
from vbuild.core.render.dockerfiles import MOUNTS_FILE


def request(
    job: Job,
    stage: str,
    mount: tuple[str, str],
    output: str,
    exported: Path | str | None = None,
    shard: str | None = None,
) -> Request:
    """Return a request that runs a stage of Dockerfile.mounts on one cache mount.

    `mount` is the cache's tool and scope. If a shard made `exported`, `shard` is that export's
    name.
    """
    build, project = job.requests.request(job.target), job.run.project.name
    arguments = {
        "BUILD_BASE_IMAGE": build.arguments["BUILD_BASE_IMAGE"],
        "VBUILD_PROGRAMS": programs_digest(),
        "VBUILD_MOUNT": scoped_id(
            layout.cache_id(project, *mount), project, job.run.options.cache_scope
        ),
        "VBUILD_RUN": job.run.id,
        # A mount's contents are not in the cache key, so force the step to run.
        "VBUILD_NONCE": os.urandom(8).hex(),
    }
    settings = job.folder / "transfer-settings"
    write_settings(
        TransferSettings(mount[0], shard, job.is_out_of_time), settings, send_events=True
    )
    contexts = {
        layout.RELEASE_STAGE: job.requests.release,
        "vbuild-settings": settings,
        **({"exported": exported} if exported else {}),
    }
    dockerfile = job.run.work / "dockerfiles" / MOUNTS_FILE
    # Using the build's own context sends this to the same pod of a kubernetes builder.
    return Request(dockerfile, build.context, build.platform, stage, output, arguments, contexts)


def fetch_run_folder(job: Job) -> Path:
    """Fetch the compile step's full log, with its wheel if that could not be repaired."""
    mount, folder = ("build", job.requests.cache_prefix + job.target.name), job.folder / "log"
    job.solve(request(job, "log", mount, to_folder(folder)))
    return folder


def fetch_clipped_log(job: Job) -> None:
    """Append the compile step's full log to the job's log, if BuildKit has clipped it."""
    if not (job.result.log and job.compile_log_clipped) or job.run.stop.requested:
        return
    job.compile_log_clipped = False
    try:
        folder = fetch_run_folder(job)
    except TimeLimitError:
        return
    except BuildError:
        job.warn("BuildKit clipped the log, and the rest of it could not be fetched")
        return
    with (
        (folder / "log").open("rb") as whole,
        job.result.log.open("a", encoding="utf-8") as log,
    ):
        log.write("=> BuildKit clipped the compile's output above. Here is all of it, with ")
        log.write("the seconds since that step began.\n")
        log.writelines(line.decode(errors="replace") for line in job.run.access.redact.lines(whole))
