"""What every step needs: its settings, its voice, and a way to run programs."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import subprocess
from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from .relay import relay

HOME = Path("/opt/vbuild")
BIN = HOME / "bin"
# What the making of a runtime image borrows from the builder.
LENT = HOME / "lent"
VENV = Path("/opt/venv")
PYTHON = VENV / "bin" / "python"
# Not at the top: to hash a folder, BuildKit first walks its parent, which would be the whole image.
OUT = Path("/vbuild/out")
# Beside the built wheel: where the build found its libraries, for the repair to bundle them.
LIBRARY_PATH = "library-path"
SOURCE = Path("/source")
SECRETS = Path("/run/secrets")

# The host finds a step's messages in the log by this prefix.
PREFIX = "vbuild: "
# 1980-01-01, the earliest time that a zip file can hold.
EPOCH = 315532800


class StepError(Exception):
    """What went wrong and, on the lines after the first, what to do."""


def say(kind: str, message: str) -> None:
    """Print an `error`, `warning` or `note` for the host to pass on."""
    print(f"{PREFIX}{kind}: " + message.replace("\n", f"\n{PREFIX}  "), flush=True)


def setting(name: str) -> str:
    return os.environ.get(name, "")


def json_setting(name: str, default: Any) -> Any:
    try:
        return json.loads(setting(name)) if setting(name) else default
    except ValueError as error:
        raise StepError(f"the build argument {name} must be JSON: {error}") from error


def secret(name: str) -> str:
    path = SECRETS / name
    return path.read_text() if path.is_file() else ""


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
    script: str, failure: str, env: Mapping[str, str], cwd: Path, *arguments: str
) -> None:
    """Run a user's script. If it fails, the end of its output is part of the error."""
    command = ["bash", "-e", "-o", "pipefail", "-c", script, *arguments]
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


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


def write_script(path: Path, body: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def file_digest(path: Path, algorithm: str = "sha256") -> bytes:
    digest = hashlib.new(algorithm)
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.digest()


def short_digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def only_wheel(folder: Path) -> Path:
    (wheel,) = folder.glob("*.whl")
    return wheel
