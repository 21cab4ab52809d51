"""Start-up, and how time grows with the input."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from benchmarks import projects
from benchmarks.common import VBUILD, header, median, row, run
from tests.support.projects import REPOSITORY

_STAGE = """\
FROM base AS stage{0}
ARG VALUE{0}=1
# A comment
RUN --mount=type=cache,id=cache{0},target=/cache{0},sharing=locked \\
    echo one && \\
    echo two
"""


def start_up(_: Path) -> None:
    click = median(partial(run, sys.executable, "-c", "import click"), rounds=21)
    header("command", "s", "times `import click`")
    row('`python -c "import click"`', click, 1)
    for command in ("--help", "render"):
        seconds = median(partial(run, VBUILD, command, cwd=REPOSITORY), rounds=21)
        row(f"`vbuild {command}`", seconds, seconds / click)


def _peak_mb(project: Path) -> int:
    """Return the peak memory of a build's largest process, which is vbuild or docker."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    child = subprocess.Popen([VBUILD, "build", "--python=3.12"], cwd=project, **quiet)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("The build whose memory was measured failed.")
    return usage.ru_maxrss * 1024 // 10**6


def many_files(folder: Path) -> None:
    header("no change, source files", "s", "peak memory, MB")
    for files in (2_000, 20_000):
        project = projects.cuda_project(folder / f"bench{files}", 1, more_files=files)
        build = partial(run, VBUILD, "build", "--python=3.12", cwd=project)
        # A file is read again for as long as it is only seconds old.
        time.sleep(3)
        build()
        row(f"{files:,}", median(build), _peak_mb(project))
        run(VBUILD, "cache", "prune", cwd=project)


def _peak_in_steps_mb(build: subprocess.Popen[bytes]) -> int:
    """Of the largest of vbuild's programs in a container, which a local engine shows here."""
    peak = 0
    while not os.waitid(os.P_PID, build.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError, IndexError):
                if b"/opt/vbuild/" in (process / "cmdline").read_bytes():
                    found = (process / "status").read_text().partition("VmHWM:")[2].split()
                    peak = max(peak, int(found[0]))
        time.sleep(0.02)
    return peak * 1024 // 10**6


def large_file(folder: Path) -> None:
    project = projects.cuda_project(folder / f"bench{os.urandom(3).hex()}", 1)
    with (project / "weights.bin").open("wb") as file:
        for _ in range(1500):
            file.write(os.urandom(10**6))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    child = subprocess.Popen([VBUILD, "build", "--python=3.12"], cwd=project, **quiet)
    in_steps = _peak_in_steps_mb(child)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("The build with a large file failed.")
    header("a source file of", "peak memory on the host, MB", "in the steps, MB")
    row("1.5 GB", usage.ru_maxrss * 1024 // 10**6, in_steps)
    run(VBUILD, "cache", "prune", cwd=project)


def growth(folder: Path) -> None:
    (folder / "setup.py").write_text("setup(name='mod')")
    header("command", "input", "s", "s at ten times that", "s at a hundred times")
    for command in ("lint", "graph"):
        times = []
        for stages in (200, 2_000, 20_000):
            text = "FROM scratch AS base\n" + "".join(map(_STAGE.format, range(stages)))
            (folder / "Dockerfile").write_text(text)
            times.append(median(partial(run, VBUILD, command, "Dockerfile", cwd=folder)))
        row(f"`{command}`", "1,200 lines", *times)
    times = []
    for torches in (1, 10):
        manifest = {
            "format": 1,
            "python": ["3.11", "3.12", "3.13", "3.14"],
            "cpu_archs": ["x86_64", "aarch64"],
            "torch": [f"2.{minor}" for minor in range(torches)],
            "cuda": {"12.9": {}, "13.0": {}},
            "cpu": {},
        }
        (folder / "versions.json").write_text(json.dumps(manifest))
        times.append(median(partial(run, VBUILD, "render", cwd=folder)))
    row("`render`", "24 targets", *times, "over the limit")
