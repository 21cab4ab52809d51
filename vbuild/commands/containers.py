"""Build a throwaway image for a target, and run a container of it on this machine's engine."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from vbuild.core.engine import containers, images
from vbuild.core.engine.solve import PROXY_VARIABLES, Request
from vbuild.core.errors import EngineError
from vbuild.core.jobs.access import hide_urls
from vbuild.core.jobs.job import Job
from vbuild.core.jobs.run import Run
from vbuild.core.jobs.run_build import run_one
from vbuild.core.render.arguments import index_arguments


@contextmanager
def throwaway_image(run: Run, prepare: Callable[[Job], Request]) -> Iterator[tuple[list[str], str]]:
    """Build an image for the run's one target, and yield the docker command and its name."""
    name = f"vbuild-throwaway:{run.id}"
    docker: list[str] = []

    def build(job: Job) -> None:
        if not (job.builder.is_engine or images.store_of(job.builder.docker)):
            raise EngineError(
                f"no local engine answers, and the builder {job.builder.name} runs no containers",
                hint="Start Docker.",
            )
        docker.extend(job.builder.docker)
        request = prepare(job)
        # The image stays on this machine, and compressing its layers would take minutes.
        raw = job.builder.is_engine and not job.builder.has_classic_store
        output = "type=docker,compression=uncompressed" if raw else "type=docker"
        job.solve(replace(request, output=output).with_flags(f"--tag={name}"))

    try:
        result = run_one(run, build)
        if result.error:
            result.error.message += f"\n  Full log: {result.log}" if result.log else ""
            raise result.error
        if run.stop.signal:
            raise SystemExit(128 + run.stop.signal)
        yield docker, name
    finally:
        if docker:
            images.remove(docker, name)


def run_container(
    run: Run,
    docker: Sequence[str],
    flags: Sequence[str],
    image_and_command: Sequence[str],
    *,
    interactive: bool,
) -> int:
    """Run a container with the network, the proxies and the secrets that a build would get."""
    flags = [*flags, *(f"--env={name}" for name in PROXY_VARIABLES if os.environ.get(name))]
    flags += [f"--network={run.options.network}"] if run.options.network else []
    with tempfile.TemporaryDirectory() as scratch:
        (secrets := Path(scratch, "secrets")).mkdir()
        (target,) = run.targets
        _, urls = hide_urls({**index_arguments(target), **run.urls_of(target)})
        for name, content in run.access.secret_files(urls).items():
            (secrets / name).write_bytes(content)
        return containers.run(docker, flags, image_and_command, secrets, interactive=interactive)
