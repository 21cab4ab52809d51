"""Scheduling by measured times, what the measuring costs, and the reading of kernels."""

import json
import os
import shutil
import statistics
import subprocess
from pathlib import Path

from benchmarks.common import JOBS, ROUNDS, VBUILD, header, row, run
from benchmarks.observer import sample_threads
from tests.support import projects, pypi

SHORT_FILES, SHORT_SECONDS, LONG_SECONDS = 30, 1, 22
WHEELS = ("torchvision==0.29.1", "bitsandbytes==0.51.0", "vllm==0.28.0")
# The project has a copy of /usr/bin/time, which the builder image lacks.
_TIMED_COMPILER = """#!/bin/sh
case "$*" in *" -c "*csrc/*) exec /build/src/time -f "timed %e %U %S %M $*" gcc "$@";; esac
exec gcc "$@"
"""


def _report(project: projects.Project) -> dict:
    return json.loads(run(VBUILD, "report", "--json", cwd=project.root))["targets"][0]


def _long_file_last(folder: Path) -> projects.Project:
    files = {f"short{number}": SHORT_SECONDS for number in range(SHORT_FILES)}
    files["zz_long"] = LONG_SECONDS
    sources = {f"csrc/{name}.c": projects.slow_source(name, own) for name, own in files.items()}
    return projects.cmake(folder / "project").write(sources)


def scheduling(folder: Path) -> None:
    project, rounds = _long_file_last(folder), []
    for _ in range(1 + ROUNDS):
        run(VBUILD, "build", "--no-cache", cwd=project.root)
        compiles = _report(project)["compiles"]
        times = [own["seconds"] for own in compiles]
        first = min(own["start"] - own["waited_seconds"] for own in compiles)
        took = max(own["start"] + own["seconds"] for own in compiles) - first
        least = max(*times, sum(times) / JOBS)
        rounds.append((took / least, took, least))
    header("cold build", "its compiles, s", "the least possible, s", "times that")
    for name, (ratio, took, least) in (("first", rounds[0]), ("later", sorted(rounds[1:])[1])):
        row(name, took, least, ratio)
    run(VBUILD, "cache", "prune", cwd=project.root)


def accuracy(folder: Path) -> None:
    project = _long_file_last(folder).write({"timed-cc": _TIMED_COMPILER})
    project.write({"csrc/hungry.c": projects.hungry_source("hungry", 2)})
    shutil.copy("/usr/bin/time", project / "time")
    (project / "timed-cc").chmod(0o755)
    project.configure(before_build="export CC=$PWD/timed-cc")
    build = [VBUILD, "build", "--progress=quiet"]
    child = subprocess.Popen(build, cwd=project.root, stdout=subprocess.DEVNULL)
    threads, total = sample_threads(child, observers=False)
    report, errors = _report(project), []
    ours = {own["source"]: own for own in report["compiles"]}
    for words in map(str.split, Path(report["log"]).read_text().splitlines()):
        if words[1:2] == ["timed"] and float(words[2]) > SHORT_SECONDS / 2:
            own = ours[words[-1][words[-1].index("csrc/") :]]
            seconds, user, system, kibibytes = map(float, words[2:6])
            mine = own["seconds"], own["cpu_seconds"], own["peak_bytes"]
            theirs = seconds, user + system, 1024 * kibibytes
            errors.append([100 * abs(a / b - 1) for a, b in zip(mine, theirs, strict=True)])
    header(f"of {len(errors)} compiles", "median difference, %", "largest, %")
    for name, column in zip(("time", "CPU time", "memory"), zip(*errors, strict=True), strict=True):
        row(name, statistics.median(column), max(column))
    row(
        "all of the step's threads but the main one, % of its CPU time",
        100 * sum(threads[1:]) / total,
        "",
    )
    run(VBUILD, "cache", "prune", cwd=project.root)


def kernels(folder: Path) -> None:
    header("wheel", "MB", "kernels", "s", "peak memory, MB")
    platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in (24, 28)]
    for release in WHEELS:
        pypi.download(release, "3.12", own := folder / os.urandom(3).hex(), "--no-deps", *platforms)
        (wheel,) = own.glob("*.whl")
        command = ["/usr/bin/time", "-f", "%e %M", VBUILD, "audit", "--kernels", "--json", wheel]
        done = subprocess.run(command, capture_output=True, text=True)
        seconds, kibibytes = map(float, done.stderr.split()[-2:])
        count = len(json.loads(done.stdout)["wheels"][0]["kernels"])
        row(release, wheel.stat().st_size / 1e6, count, seconds, kibibytes * 1024 / 1e6)
