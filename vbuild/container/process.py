"""Run other programs from a step."""

from __future__ import annotations

import subprocess
from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from vbuild.container.relay import relay
from vbuild.container.reporting import StepError


class Wrapper(Protocol):
    def __call__(
        self, command: Sequence[str], env: Mapping[str, str]
    ) -> tuple[list[str], dict[str, str]]:
        """The command and the environment to run in their place."""


def run(
    command: Sequence[str | Path],
    failure: str,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> None:
    """Run a program with its output in the log. `failure` says what its failure means."""
    try:
        done = subprocess.run(command, env=env, cwd=cwd)
    except OSError as error:
        raise StepError(f"{failure}\n{command[0]}: {error.strerror}") from error
    if done.returncode:
        raise StepError(failure)


def run_shell(
    script: str,
    failure: str,
    env: Mapping[str, str],
    cwd: Path,
    *arguments: str,
    wrap: Wrapper | None = None,
) -> None:
    """Run a user's script. If it fails, the end of its output is part of the error."""
    command = ["bash", "-e", "-o", "pipefail", "-c", script, *arguments]
    if wrap:
        command, env = wrap(command, env)
    last: deque[str] = deque(maxlen=15)
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=env, cwd=cwd, text=True, errors="replace", **pipes) as child:
        assert child.stdout
        for line in iter(partial(child.stdout.readline, 2**16), ""):
            relay(line.encode())
            last.append(line.rstrip()[:300])
    if child.returncode:
        raise StepError("\n".join([f"{failure}, with status {child.returncode}", *last]))


def output(*command: str | Path) -> str | None:
    """What a program prints, or None if it is missing or fails."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError:
        return None
    return None if done.returncode else done.stdout.strip()


def write_script(path: Path, body: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
