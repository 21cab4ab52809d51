"""Short parallel regions under `docker run --cpus 1`, with the governor and without."""

import statistics
from pathlib import Path

from benchmarks.common import ROUNDS, VBUILD, header, row, run
from tests.support import projects

_LOOP = """\
#include <omp.h>
int extra(void) {
  static double data[100000];
  int steps = 0;
  for (double end = omp_get_wtime() + 4; omp_get_wtime() < end; ++steps) {
    #pragma omp parallel for
    for (int i = 0; i < 100000; ++i) data[i] = data[i] / 3 + i;
    // What a server does between two regions, on one thread.
    for (volatile int i = 0; i < 300000; ++i) {}
  }
  return steps / 4 + (data[0] < 0);
}
"""
_START_UP = """\
import statistics, subprocess, time
def once(*command):
    began = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - began
print(1000 * statistics.median(once("vbuild-governor", "true") - once("true") for _ in range(41)))
"""


def measure(folder: Path) -> None:
    project = projects.setuptools(folder).write({"csrc/extra.c": _LOOP}).set_value(0)
    project.configure(env={"CFLAGS": "-O2 -fopenmp", "LDFLAGS": "-fopenmp"})
    run(VBUILD, "build", "-t", project.name, cwd=folder)

    def python(program: str, *flags: str) -> float:
        command = ["docker", "run", "--rm", "--network=none", *flags, project.name]
        return float(run(*command, "python", "-c", program))

    def steps(switch: int) -> float:
        flags = ("--cpus=1", f"-eVBUILD_GOVERNOR={switch}")
        return statistics.median(
            python("import mod; print(mod.value())", *flags) for _ in range(ROUNDS)
        )

    off, on = steps(0), steps(1)
    header("steps a second, without", "with the governor", "times", "its start-up, ms")
    row(round(off), round(on), on / off, python(_START_UP))
    run("docker", "rmi", project.name)
    run(VBUILD, "cache", "prune", cwd=folder)
