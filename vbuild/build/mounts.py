"""Reach into one cache mount from outside a build."""

import os
from collections.abc import Mapping
from pathlib import Path

from vbuild.build.job import Job
from vbuild.build.recipe import Recipe
from vbuild.engine.solve import Request, to_folder
from vbuild.errors import BuildError
from vbuild.render.dockerfiles import MOUNTS_FILE
from vbuild.render.layout import cache_id


def request(
    job: Job,
    recipe: Recipe,
    stage: str,
    mount: str,
    output: str,
    contexts: Mapping[str, Path | str],
) -> Request:
    arguments = {
        "BUILD_BASE_IMAGE": recipe.request(job.target).arguments["BUILD_BASE_IMAGE"],
        "VBUILD_MOUNT": mount,
        "VBUILD_RUN": job.run.id,
        # What a mount holds is in no cache key.
        "VBUILD_NONCE": os.urandom(8).hex(),
    }
    dockerfile = job.run.work / "dockerfiles" / MOUNTS_FILE
    contexts = {"steps": recipe.steps, **contexts}
    return Request(
        dockerfile, dockerfile.parent, job.target.platform, stage, output, arguments, contexts
    )


def fetch_log(job: Job, recipe: Recipe) -> None:
    """BuildKit clips a long log. The compile step kept all of it, which is added to ours."""
    assert job.row.log
    scope = recipe.request(job.target).arguments.get("VBUILD_BUILD_FOLDER", job.target.name)
    mount, folder = cache_id(job.run.project.name, "build", scope), job.folder / "log"
    try:
        job.solve(request(job, recipe, "log", mount, to_folder(folder), {}))
    except BuildError:
        job.warn("BuildKit clipped the log, and the rest of it could not be fetched")
        return
    with (
        (folder / "log").open(encoding="utf-8", errors="replace") as whole,
        job.row.log.open("a", encoding="utf-8") as log,
    ):
        log.write("=> BuildKit clipped the compile's output above. Here is all of it.\n")
        log.writelines(map(job.run.access.redact, iter(lambda: whole.readline(2**16), "")))
