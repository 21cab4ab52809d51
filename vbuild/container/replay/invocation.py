"""How a command was started, as /proc shows it while the stub waits."""

import hashlib
import os
import re
import select
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vbuild.common.protocol import budget, limits

# These say only how many jobs to run.
JOB_COUNTS = {*budget.JOB_VARIABLES, limits.OWN_MARK, "VBUILD_SLOTS", "NUM_JOBS"}
# These hold make's other options too.
MAKE_FLAGS = {"MAKEFLAGS", "MFLAGS", "CARGO_MAKEFLAGS"}
_JOB_OPTION = re.compile(r"(?:^| +)(?:-j\d*|--jobserver-\w+=\S+)(?!\S)")
_JOBSERVER = re.compile(r"--jobserver-\w+=(?:(\d+),(\d+)|fifo:(\S+))")


def words_of(pid: int, name: str) -> list[str]:
    return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes()).split("\0")[:-1]


def folder_of_process(pid: int) -> str:
    return os.readlink(f"/proc/{pid}/cwd")


@dataclass(frozen=True)
class Invocation:
    program: str
    arguments: list[str]
    folder: str
    env: dict[str, str]
    key: str | None
    """The same command has the same key. None if it has a descriptor that cannot be observed."""
    piped: list[list[int]]
    """Those of the streams 1 and 2 that a pipe takes, grouped by their pipe."""
    unobserved: set[str]
    """The paths that are no input of this command."""


def read_invocation(
    pid: int, program: str, streams: Sequence[int], socket: int, image: str
) -> Invocation:
    """`streams` are copies of the standard streams, and `socket` is the stub's own descriptor."""
    arguments, variables = words_of(pid, "cmdline"), words_of(pid, "environ")
    folder, env = folder_of_process(pid), dict(v.partition("=")[::2] for v in variables)
    umask = re.findall(rb"Umask:\s*(\d+)", Path(f"/proc/{pid}/status").read_bytes())

    flags = " ".join(env.get(name, "") for name in MAKE_FLAGS)
    jobserver = {word for found in _JOBSERVER.findall(flags) for word in found}
    others = set(os.listdir(f"/proc/{pid}/fd")) - {"0", "1", "2", str(socket)} - jobserver
    kinds = [_kind_of(stream) for stream in streams]
    key, piped = None, []
    if streams and not others and _is_empty(streams[0]) and None not in kinds[1:]:
        pipes = dict.fromkeys(kind for kind in kinds[1:] if kind)
        piped = [[number for number in (1, 2) if kinds[number] == pipe] for pipe in pipes]
        inputs = [kept for variable in variables if (kept := without_job_count(variable))]
        parts = (image, program, arguments, folder, inputs, umask, piped)
        key = hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]

    # rustc lists the folder of its dependencies while other crates are written there. It takes
    # only crates with the exact hash that it wants, and opens those.
    crates = {word.removeprefix("dependency=") for word in arguments if word[:11] == "dependency="}
    unobserved = {os.path.realpath(os.path.join(folder, path)) for path in crates}
    return Invocation(program, arguments, folder, env, key, piped, unobserved | jobserver)


def without_job_count(variable: str) -> str:
    """Return what remains of NAME=value as an input."""
    name, _, value = variable.partition("=")
    if name in MAKE_FLAGS:
        rest = _JOB_OPTION.sub("", value).strip()
        return rest and f"{name}={rest}"
    return "" if name in JOB_COUNTS else variable


def _kind_of(stream: int) -> int | None:
    """Return 0 for /dev/null, a pipe's own number for a pipe, and None for anything else."""
    found = os.fstat(stream)
    if stat.S_ISCHR(found.st_mode) and found.st_rdev == os.stat(os.devnull).st_rdev:
        return 0
    is_pipe = stat.S_ISFIFO(found.st_mode) or stat.S_ISSOCK(found.st_mode)
    return found.st_ino if is_pipe else None


def _is_empty(stream: int) -> bool:
    """Whether nothing can ever be read. make gives its parallel jobs a pipe without a writer."""
    watch = select.poll()
    watch.register(stream, select.POLLIN)
    return _kind_of(stream) == 0 or watch.poll(0) == [(stream, select.POLLHUP)]
