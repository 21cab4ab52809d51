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
from vbuild.container.compile.estimates import Estimates
from vbuild.container.compile.slot_calls import Ledger
from vbuild.container.compile.slot_pools import Pools, Sizes
slot_broker._QUIET_SECONDS, slot_broker._TURN_BUSY_SECONDS = 0, float(sys.argv[2])
slot_broker._TURN_IDLE_SECONDS = 60
pools = Pools(Path("."), Sizes(*map(int, sys.argv[3:])))
slot_broker._PATIENCE_SECONDS = dict.fromkeys(slot_broker._PATIENCE_SECONDS, 0.1)
def say(event):
    if hasattr(event, "is_waiting"):
        print(event.is_waiting, flush=True)
with slot_broker.Broker(pools, Ledger(Estimates({}), pools.sizes, say), sys.argv[1], say):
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

    def ask(self, threads=1, useful=1, kind=slots.COMPILE):
        connection = slots._socket.socket(slots._socket.AF_UNIX)
        self._stack.callback(connection.close)
        connection.connect(self.name)
        connection.send(f"{kind} {threads} {useful} 1 0 0 /a.c".encode())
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


def goes_ahead(connection, seconds=10):
    connection.settimeout(seconds)
    try:
        return connection.recv(16) == b"0"
    except TimeoutError:
        return False


@pytest.mark.parametrize("kind", [slots.PROBE, slots.LINK, slots.SCRIPTED])
def test_a_probe_or_a_link_does_not_wait_for_a_long_compile_but_only_one_at_a_time(kind, builds):
    hog, other = builds(2, (4, 1, 8, 0))
    assert granted(hog.ask())
    first = other.ask(kind=kind)
    assert goes_ahead(first)
    second = other.ask(kind=kind)
    assert not goes_ahead(second, 0.3)
    first.close()
    assert goes_ahead(second)


def test_a_probe_passes_its_own_builds_compiles_and_a_link_does_not(builds):
    (build,) = builds(1, (4, 1, 8, 0))
    assert granted(build.ask())
    queued, link = build.ask(), build.ask(kind=slots.LINK)
    assert goes_ahead(build.ask(kind=slots.PROBE))
    assert not goes_ahead(link, 0.3) and not goes_ahead(queued, 0.01)


def test_a_scripts_parallel_compiles_are_no_probes(builds):
    hog, other = builds(2, (4, 1, 8, 0))
    assert granted(hog.ask())
    both = [other.ask(kind=slots.SCRIPTED) for _ in range(2)]
    assert not any(goes_ahead(one, 0.3) for one in both)


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ("-c /build/work/CMakeFiles/CMakeScratch/TryCompile-x/src.c", slots.PROBE),
        ("-o conftest conftest.c", slots.PROBE),
        ("-shared a.o b.o -o core.so", slots.LINK),
        ("-c a.c -o build/temp.linux-x86_64-cpython-312/a.o", slots.COMPILE),
        ("-c probe.cu -o probe.o", slots.SCRIPTED),
    ],
)
def test_the_kind_of_a_call(arguments, kind, monkeypatch):
    # The tests themselves may run under make.
    monkeypatch.setattr(slots, "_BUILD_TOOLS", ("ninja",))
    assert slots.kind_of(arguments.split()) == kind


def test_a_build_tools_call_is_a_compile(tmp_path):
    (tmp_path / "ninja").symlink_to("/bin/sh")
    ask = f"from {slots.__name__} import kind_of; print(kind_of(['-c', 'a.c']))"
    command = [tmp_path / "ninja", "-c", '"$@"; true', "sh", sys.executable, "-c", ask]
    assert subprocess.check_output(command, text=True).strip() == slots.COMPILE
