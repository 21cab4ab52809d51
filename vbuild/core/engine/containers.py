"""One container in the foreground."""

import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from vbuild.core.engine.client import Refusal, ask
from vbuild.core.errors import EngineError


def run(
    docker: Sequence[str],
    flags: Sequence[str],
    image_and_command: Sequence[str],
    secrets: Path,
    *,
    interactive: bool,
) -> int:
    """Run a container and return its exit status.

    The folder `secrets` is copied into /run, so no mount is needed. An interactive container uses
    this process's streams. Otherwise all its output goes to stderr.
    """
    name = f"vbuild-{os.urandom(5).hex()}"
    if interactive:
        flags = [*flags, "--interactive", *(["--tty"] if os.isatty(0) and os.isatty(1) else [])]
    try:
        ask(docker, "create", f"--name={name}", "--init", "--rm", *flags, *image_and_command)
        ask(docker, "cp", str(secrets), f"{name}:/run/")
        start = [*docker, "start", "--attach", *(["--interactive"] if interactive else []), name]
        return subprocess.call(start, stdout=None if interactive else sys.stderr)
    except Refusal as error:
        raise EngineError(f"the container could not be made: {error}") from error
    finally:
        with suppress(Refusal, EngineError):
            ask(docker, "rm", "--force", name)


def why_no_gpus(docker: Sequence[str], image: str) -> str | None:
    """Return the engine's error if it cannot give a container the GPUs. Runs no project code."""
    try:
        flags = ["--rm", "--gpus=all", "--network=none", "--entrypoint=true"]
        ask(docker, "run", *flags, image)
    except Refusal as error:
        # Keep every line: NVIDIA's hook gives its reason after the first.
        lines = [line for line in str(error).splitlines() if line and "run --help" not in line]
        return "\n  ".join(lines).removeprefix("docker: ")
    return None
