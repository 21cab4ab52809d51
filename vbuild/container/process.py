"""Run other programs from a step."""

from __future__ import annotations

import os
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from vbuild.common.protocol.excerpt import Excerpt
from vbuild.container.relay import relay, with_time
from vbuild.container.reporting import StepError
from vbuild.container.secrets import redactor


class TimeLimitError(StepError):
    """A command was killed because it exceeded its time limit."""


def run(command: Sequence[str | Path], failure: str) -> None:
    """Run a program with its output in the log. If it fails, raise `failure` as the message."""
    try:
        done = subprocess.run(command)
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
    wrap: Callable[[list[str], Mapping[str, str]], tuple[list[str], dict[str, str]]] | None = None,
    minutes: float | None = None,
    log: Path | None = None,
) -> None:
    """Run a user's script. If it fails, an excerpt of its output is part of the error."""
    command = ["bash", "-e", "-o", "pipefail", "-c", script, *arguments]
    if wrap:
        command, env = wrap(command, env)
    excerpt = Excerpt()
    reading, writing = os.pipe()
    child = subprocess.Popen(command, env=env, cwd=cwd, stdout=writing, stderr=writing)
    mark, timed_out = os.urandom(8).hex().encode(), threading.Event()

    def await_end() -> None:
        try:
            child.wait(minutes and minutes * 60)
        except subprocess.TimeoutExpired:
            # Its children end with the step's container.
            timed_out.set()
            child.kill()
            child.wait()
        # Write an end marker. EOF may never come, as a server that the script started can keep the
        # pipe open.
        os.write(writing, mark + b"\n")
        os.close(writing)

    threading.Thread(target=await_end, daemon=True).start()
    lines = redactor().lines(os.fdopen(reading, "rb"))
    with (log or Path(os.devnull)).open("ab") as whole:
        for line in lines:
            text, ended, _ = line.partition(mark)
            if text:
                whole.write(with_time(text))
                relay(text)
                excerpt.read(text.decode(errors="replace"))
            if ended:
                break
    # Keep draining the pipe: a full one would block such a server, and a closed one would kill it.
    threading.Thread(target=deque, args=[lines, 0], daemon=True).start()
    last = excerpt.lines
    if timed_out.is_set():
        raise TimeLimitError("\n".join([f"{failure}: it ran for over {minutes:g} minutes", *last]))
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
