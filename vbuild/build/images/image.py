"""A built stage as an image: labelled, loaded, and pushed."""

import re
from collections.abc import Mapping
from dataclasses import replace

from vbuild.build.run import Run
from vbuild.build.scheduling.job import Job
from vbuild.engine.failures import SolveError
from vbuild.engine.registry import PUSH_HINT
from vbuild.engine.solve import Request
from vbuild.project import git


def source_url(run: Run) -> str:
    """The project's own word for it, else git's remote, without any credential."""
    urls = {name.lower(): url for name, url in run.project.package.table("project", "urls").items()}
    url = next((urls[name] for name in ("source", "source code", "repository") if name in urls), "")
    if not url and run.context.revision:
        url = git.git(run.project.context, "remote", "get-url", "origin", may_fail=True) or ""
    return web_address(str(url or urls.get("homepage", "")))


def web_address(url: str) -> str:
    """Empty for a path."""
    found = re.fullmatch(
        r"(?:(\w[\w+]*)://(?:[^/]*@)?([^/]+)/|[^/@]+@([^/:]+):)([^?#]*).*", url.strip()
    )
    if not found:
        return ""
    scheme, host, path = found[1], found[2] or found[3], found[4].removesuffix(".git")
    if scheme not in ("http", "https"):
        scheme, host = "https", host.partition(":")[0]
    return f"{scheme}://{host}/{path}"


def as_image(run: Run, request: Request, tags: Mapping[str, str], version: str) -> Request:
    revision, options = run.context.revision, run.options
    labels = {
        "title": run.project.name,
        "version": version,
        "revision": revision
        and revision.commit
        and revision.commit + "-dirty" * bool(revision.changed),
        "source": source_url(run),
    }
    attestations = {"sbom": options.sbom, "provenance": options.provenance}
    flags = [
        *(f"--tag={tag}" for tag in tags),
        *(f"--label=org.opencontainers.image.{name}={v}" for name, v in labels.items() if v),
        *(f"--{name}={value}" for name, value in attestations.items() if value),
    ]
    return replace(request, output="type=docker", flags=[*request.flags, *flags])


def make_image(job: Job, request: Request, tags: Mapping[str, str]) -> None:
    """Load it first, so that a failed push leaves it on this machine."""
    if not job.run.options.push:
        job.solve(request)
        job.result.tags = list(tags)
        return
    # Docker's classic store cannot hold attestations, and a registry can.
    plain = [flag for flag in request.flags if not flag.startswith(("--sbom", "--provenance"))]
    job.solve(replace(request, flags=plain))
    job.result.tags = list(tags)
    flags = [flag for flag in request.flags if flag != "--pull"]
    try:
        job.solve(replace(request, output="type=registry", flags=flags))
    except SolveError as error:
        error.message = f"the image was built and is kept, but not pushed: {error.message}"
        error.hint = PUSH_HINT
        raise
    job.result.manifest_lists = {tag: joined for tag, joined in tags.items() if joined}
