"""Label a built stage as an image, and load or push it."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace

from vbuild.common.protocol.redact import tokens_in_urls
from vbuild.core.engine.failures import SolveError, registry_hint
from vbuild.core.engine.registry import PUSH_HINT
from vbuild.core.engine.solve import PROXY_VARIABLES, Request
from vbuild.core.errors import InputError
from vbuild.core.jobs.access import URL_ARGUMENTS
from vbuild.core.jobs.images.tags import plain_version, tags_of
from vbuild.core.jobs.job import Job
from vbuild.core.jobs.run import Run
from vbuild.core.plan import Image, Target
from vbuild.core.project import git

# A user name alone is a token over HTTP, but not in ssh://git@host.
_LOGIN = re.compile(
    r"https?://[^/@\s]+@|://[^/@\s]*:[^/@\s]+@|://\S*[?&][\w-]*(token|key|sig|secret|password)\w*=",
    re.IGNORECASE,
)
_WITHOUT_ARGUMENTS = re.compile(r"\bmode=min\b|^(false|0)$|\bdisabled=true\b", re.IGNORECASE)


def source_url(run: Run) -> str:
    """Return the source URL from the project's metadata or git's remote, without credentials."""
    stated = run.project.package_of(None).table("project", "urls") if run.project.has_main else {}
    urls = {name.lower(): url for name, url in stated.items()}
    url = next((urls[name] for name in ("source", "source code", "repository") if name in urls), "")
    if not url and run.context.revision:
        url = git.origin_address(run.project.context)
    return git.web_address(str(url or urls.get("homepage", "")))


def refuse_credentials(values: Mapping[str, str], place: str, cure: str) -> None:
    """Raise if a URL among these values has a login, or is an index's and seems to have a token."""
    for name, value in values.items():
        is_download = name in URL_ARGUMENTS or "INDEX" in name.upper()
        if _LOGIN.search(value) or (is_download and any(tokens_in_urls(value))):
            raise InputError(
                f"its URL holds a credential, which anyone could read in the image's {place}",
                where=name,
                hint=cure,
            )


def as_image(run: Run, request: Request, target: Target, image: Image, version: str) -> Request:
    options = run.options
    standard = {
        "title": run.project.name_of(target.package),
        "version": version,
        "revision": run.commit,
        "source": source_url(run),
    }
    labels = {f"org.opencontainers.image.{name}": v for name, v in standard.items() if v}
    for name, text in image.settings.labels.items():
        labels[name] = run.expand(target, text, version=plain_version(target, version))
    refuse_credentials(labels, "labels", 'Take it out of "image.labels".')
    refuse_credentials(image.settings.env, "environment", "Set it when the container starts.")
    if options.provenance and not _WITHOUT_ARGUMENTS.search(options.provenance):
        proxies = {name: os.environ.get(name, "") for name in PROXY_VARIABLES}
        cure = "Use --provenance mode=min, which records no build argument."
        refuse_credentials({**request.arguments, **proxies}, "provenance", cure)
    tags = tags_of(run, target, image, version)
    attestations = {"sbom": options.sbom, "provenance": options.provenance}
    flags = [
        *(f"--tag={tag}" for tag in tags),
        *(f"--label={name}={value}" for name, value in labels.items()),
        *(f"--{name}={value}" for name, value in attestations.items() if value),
    ]
    output = "type=registry" if options.push else "type=docker"
    return replace(request, output=output, flags=[*request.flags, *flags])


def make_image(job: Job, request: Request, image: Image, version: str) -> None:
    """Build the image, and push it if --push is given.

    A pushed image is also kept locally only if the builder is the Docker engine's own.
    """
    run, made = job.run, job.result.images
    tags, request = (
        tags_of(run, job.target, image, version),
        as_image(run, request, job.target, image, version),
    )
    if image.name:
        job.note(f"building the image {image.name}")
    if not run.options.push:
        job.solve(request, with_layers=True)
        made[image.name] = list(tags)
        return
    # Build and check the image first, so that a later failure can be blamed on the push.
    is_kept = job.builder.is_engine
    output = "type=docker" if is_kept else "type=cacheonly"
    job.solve(replace(request, output=output), with_layers=True)
    made[image.name] = list(tags) if is_kept else []
    flags = [flag for flag in (*request.flags, *job.layer_flags) if flag != "--pull"]
    try:
        job.solve(replace(request, flags=flags))
    except SolveError as error:
        state = "built and is kept" if is_kept else "built"
        error.message = f"the image was {state}, but not pushed: {error.message}"
        error.hint = registry_hint(error.message) or PUSH_HINT
        raise
    made[image.name] = list(tags)
    job.result.manifest_lists |= {tag: joined for tag, joined in tags.items() if joined}
