"""Compile slots, with a process for each build's broker, as on a builder."""

import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support.running import until
from vbuild.container.compile import slots

BROKER = """
import sys
from pathlib import Path
from vbuild.container.compile import slot_broker
from vbuild.container.compile.slot_pools import Pools, Sizes
slot_broker._QUIET_SECONDS, slot_broker._TURN_BUSY_SECONDS = 0, float(sys.argv[2])
slot_broker._TURN_IDLE_SECONDS = 60
pools = Pools(Path("."), Sizes(*map(int, sys.argv[3:])))
with slot_broker.Broker(pools, sys.argv[1], lambda waits: print(waits, flush=True)):
    print("ready", flush=True)
    sys.stdin.read()
"""
SLOTS = [sys.executable, "-c", f"from {slots.__name__} import main; exit(main())"]


class Build:
    def __init__(self, stack, name, sizes, turn):
        self.name, self._stack = name, stack
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, "-c", BROKER, name, *map(str, (turn, *sizes))]
        self.broker = stack.enter_context(subprocess.Popen(command, **pipes))

    def says(self):
        return self.broker.stdout.readline().strip()

    def ask(self, threads=1, useful=1):
        connection = slots._socket.socket(slots._socket.AF_UNIX)
        self._stack.callback(connection.close)
        connection.connect(self.name)
        connection.send(f"{threads} {useful}".encode())
        return connection


def granted(connection, seconds=10):
    connection.settimeout(seconds)
    try:
        return int(connection.recv(16))
    except TimeoutError:
        return 0


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """`sizes` are a run's own slots, the builder's CPUs, its memory, and a job's memory."""
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:

        def start(count, sizes, turn=0, same_run=False):
            made = [
                Build(stack, f"build{n}", (0 if same_run else n, *sizes), turn)
                for n in range(count)
            ]
            assert [build.says() for build in made] == ["ready"] * count
            return made

        yield start


@pytest.mark.parametrize(
    ("sizes", "same_run"), [((4, 1, 8, 1), False), ((4, 4, 3, 2), False), ((1, 4, 8, 1), True)]
)
def test_cpus_memory_and_a_runs_jobs_each_bound_the_compilers(sizes, same_run, builds):
    first, second = builds(2, sizes, same_run=same_run)
    running = first.ask()
    assert granted(running)
    waiting = second.ask()
    assert second.says() == "True" and not granted(waiting, 0.05)
    running.close()
    assert granted(waiting) and second.says() == "False"


def test_builds_take_turns_however_many_compiles_one_has_queued(builds):
    large, small, last = builds(3, (100, 1, 8, 0))
    running = large.ask()
    assert granted(running)
    queued = []
    for build in (small, last):
        queued.append(build.ask())
        assert build.says() == "True"
    backlog = [large.ask() for _ in range(30)]
    for connection in queued:
        running.close()
        running = connection
        assert granted(running)
    again = small.ask()
    assert [small.says(), small.says()] == ["False", "True"]
    running.close()
    until(lambda: [one for one in backlog if granted(one, 0.001)], 10)[0].close()
    assert granted(again)


def test_short_compiles_in_a_row_keep_their_slot(builds):
    configure, other = builds(2, (1, 1, 8, 0), turn=60)
    running = configure.ask()
    assert granted(running)
    waiting = other.ask()
    assert other.says() == "True"
    for _ in range(5):
        running.close()
        running = configure.ask()
        assert granted(running)
    assert not granted(waiting, 0.05)
    configure.broker.kill()
    assert granted(waiting)


@pytest.mark.parametrize(
    ("sizes", "threads"), [((4, 4, 8, 1), 3), ((2, 4, 8, 1), 2), ((4, 4, 4, 2), 2)]
)
def test_a_lone_nvcc_gets_a_thread_for_each_gpu_within_the_budget(sizes, threads, builds, tmp_path):
    (build,) = builds(1, sizes)
    (nvcc := tmp_path / "nvcc.real").symlink_to("/bin/echo")
    gpus = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in (80, 86, 90)]
    env = {slots.VARIABLE: f"{build.name} {sizes[0]} 1"}
    said = subprocess.check_output([*SLOTS, nvcc, *gpus], env=env, text=True)
    assert said.split() == [f"--threads={threads}", *gpus]


def test_compilers_that_start_together_get_a_slot_each_and_no_spare_thread(builds):
    (build,) = builds(1, (2, 2, 8, 0))
    assert [granted(one) for one in [build.ask(1, 2), build.ask(1, 2)]] == [1, 1]
