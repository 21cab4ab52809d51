"""What every step needs: its settings, its voice, and a way to run programs."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

HOME = Path("/opt/vbuild")
BIN = HOME / "bin"
# What the making of a runtime image borrows from the builder.
LENT = HOME / "lent"
VENV = Path("/opt/venv")
PYTHON = VENV / "bin" / "python"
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
    stdin: str | None = None,
) -> None:
    """Run a program with its output in the log. `failure` says what its failure means."""
    try:
        done = subprocess.run(command, env=env, cwd=cwd, input=stdin, text=True)
    except OSError as error:
        raise StepError(f"{failure}\n{command[0]}: {error.strerror}") from error
    if done.returncode:
        raise StepError(failure)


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


def only_wheel(folder: Path) -> Path:
    (wheel,) = folder.glob("*.whl")
    return wheel
