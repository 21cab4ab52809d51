"""What the observer costs a cold build with torch's headers. The engine must be on this machine."""

import os
import resource
import statistics
import subprocess
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from benchmarks import large_project, projects
from benchmarks.common import ROUNDS, VBUILD, header, row, run
from benchmarks.large import TORCH, TORCH_PYTHON
from tests.support import pypi
from tests.support.replaying import Bench
from vbuild.container.observe.observer import build_observer

SOURCES = 12
_SOURCE = "#include <torch/all.h>\nat::Tensor part_{0}(at::Tensor x) {{ return x.mul({0}); }}\n"


def measure(folder: Path) -> None:
    root = folder / f"bench{os.urandom(3).hex()}"
    project = large_project.torch_project(root, TORCH, TORCH_PYTHON)
    names = [f"part{number}.cpp" for number in range(SOURCES)]
    for number, name in enumerate(names):
        (project / name).write_text(_SOURCE.format(number))
    setup = (project / "setup.py").read_text()
    (project / "setup.py").write_text(setup.replace('["ops.cpp"]', repr(["ops.cpp", *names])))
    projects.git(project, "add", ".")
    pypi.download(f"torch=={TORCH}", TORCH_PYTHON, folder / "index", "--no-deps")
    with pypi.serve(folder / "index") as host:
        build = [VBUILD, "build", f"--torch-index-url=http://{host}", "--progress=quiet"]
        threads, total = sample_threads(
            subprocess.Popen(build, cwd=project, stdout=subprocess.DEVNULL)
        )
        run(*build, f"--cache-to=type=local,dest={folder}/cache", cwd=project)
    header("figure", "value")
    row("the compile step's CPU time, s", total)
    row("the busiest thread of the observers and the step, %", 100 * max(threads) / total)
    row("all of those threads, %", 100 * sum(threads) / total)
    row("the largest record of a compile, kB", _largest_record(folder / "cache") / 1000)
    run(VBUILD, "cache", "prune", cwd=project)
    row("one compile on the host: more CPU time when observed, %", _added(folder))


def sample_threads(
    build: "subprocess.Popen[bytes]", *, observers: bool = True
) -> tuple[list[float], float]:
    """Return the CPU time of each thread of ours, oldest first, and that of the whole step."""
    threads, total = dict[Path, float](), 0.0
    while build.poll() is None:
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                command = (process / "cmdline").read_bytes()
                is_step = command.endswith(b"/opt/vbuild/lib\0build\0")
                if is_step or (observers and command.startswith(b"/opt/vbuild/observer\0")):
                    for task in (process / "task").iterdir():
                        threads[task] = int((task / "schedstat").read_text().split()[0]) / 1e9
                if is_step:
                    ticks = (process / "stat").read_text().rpartition(")")[2].split()[11:15]
                    total = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
        time.sleep(0.1)
    assert not build.returncode and total, "the build failed, or its processes cannot be seen"
    return list(threads.values()), total


def _largest_record(cache: Path) -> int:
    sizes = []
    for part in cache.glob("*-records/*.part"):
        with tarfile.open(part) as archive:
            for member in (member for member in archive if member.name.startswith("records/")):
                content = archive.extractfile(member).read()
                text = zlib.decompress(content.partition(b"\n")[2])
                is_compile = b"/torch/all.h" in text and b"/setup.py" not in text
                sizes += [member.size] if is_compile and b'"commands":1}' in text else []
    return max(sizes)


def _added(folder: Path) -> float:
    """This includes what each stop costs the compiler's own process."""
    with zipfile.ZipFile(next(folder.rglob("torch-*.whl"))) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if "/include/" in name])
    (folder / "bench").mkdir()
    build_observer("cc", folder)
    bench, include = Bench(folder / "bench", folder), folder / "torch/include"
    script = f"c++ -std=c++20 -O2 -isystem {include} -isystem {include}/torch/csrc/api/include"
    ratios = []
    for number in range(ROUNDS):
        bench.sources["part.cpp"] = _SOURCE.format(number)
        plain, observed = (_cpu(way, f"{script} -c part.cpp") for way in (bench.cold, bench.build))
        ratios.append(observed / plain)
    return 100 * (statistics.median(ratios) - 1)


def _cpu(way: Callable, script: str) -> float:
    def used() -> float:
        return sum(
            sum(resource.getrusage(who)[:2])
            for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
        )

    before = used()
    assert not way(script).code
    return used() - before
