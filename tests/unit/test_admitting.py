"""Admitting compiles by their figures, with a real broker and scripts in place of compilers."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import Mock

import pytest

from vbuild.common.protocol import events
from vbuild.container.compile import measurements, memory_watch, slot_broker, slots
from vbuild.container.compile.estimates import Estimates
from vbuild.container.compile.measurements import Figure, key_of
from vbuild.container.compile.process_memory import Tree
from vbuild.container.compile.slot_calls import Call, Ledger, next_call
from vbuild.container.compile.slot_pools import Pools, Sizes

GIB, MIB = 2**30, 2**20
SLOTS = [sys.executable, "-c", f"from {slots.__name__} import main; exit(main())"]


def estimates(**figures):
    return Estimates({key_of(name.replace("_", ".")): own for name, own in figures.items()})


def test_a_new_file_gets_the_projects_figures_and_the_default_only_without_any():
    known = estimates(a_cu=Figure(9, 5 * GIB), b_c=Figure(1, MIB))
    wanted = {"a.cu": 5 * GIB, "new.cu": 5 * GIB, "new.c": MIB, "new.rs": 2 * GIB}
    assert {name: known.memory(name, 2 * GIB) for name in wanted} == wanted
    # In a first build, the small files end first.
    known.add("small.rs", Figure(1, MIB))
    assert known.memory("new.rs", 2 * GIB) == 2 * GIB
    known.add("large.rs", Figure(1, 3 * GIB))
    assert known.memory("new.rs", 2 * GIB) == 3 * GIB


def test_only_a_file_that_would_hold_up_the_build_is_long():
    short = {f"s{n}_c": Figure(10) for n in range(20)}
    assert not estimates(**short).long_files(2)
    assert estimates(**short, long_c=Figure(60)).long_files(2) == {key_of("long.c")}


def test_the_longest_goes_next_and_a_small_one_fills_in_only_where_it_delays_nothing():
    def call(memory, seconds):
        return Call(0, 1, 1, slots.COMPILE, memory=memory, seconds=seconds)

    sizes, small, large = Sizes(0, 4, 4, 8, 1), call(1, 1), call(6, 50)
    assert next_call([small, large], [], sizes) is large
    assert next_call([small, large], [call(6, 50)], sizes) is small
    # Small compiles are all that stands in its way, so no more of them start.
    assert next_call([small, large], [call(1, 1)] * 3, sizes) is large


def test_figures_of_the_last_release_and_damaged_ones_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(measurements, "_FOLDER", tmp_path)
    monkeypatch.setattr(measurements, "_TABLE", tmp_path / "times.json")
    monkeypatch.setattr(measurements, "_ON_BUILDER", tmp_path / "builder")
    (tmp_path / "times.json").write_text(json.dumps({"/a.c": 3.5}))
    (tmp_path / "measured-shard-1").write_text("2.00 /b.c\nnan,1 /c.c\nrubbish\n")
    measurements.add_to_log("own", "/d e.c", Figure(1, 99))
    wanted = {"/a.c": Figure(3.5), "/b.c": Figure(2), "/d e.c": Figure(1, 99)}
    for _ in range(2):
        assert measurements.known("mod") == {key_of(name): own for name, own in wanted.items()}
        measurements.merge_logs("mod")
    (tmp_path / "times.json").write_text("[")
    assert measurements.known("mod")[key_of("/d e.c")] == Figure(1, 99)
    assert "d e.c" not in next((tmp_path / "builder").iterdir()).read_text()


@pytest.fixture
def broker(tmp_path, monkeypatch):
    """Two slots, and 8 units of memory. Gives a function that starts a script, and the events."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(slot_broker, "_WATCH_SECONDS", 0.02)
    sizes, sent = Sizes(0, 2, 2, 8, 1), []
    ledger = Ledger(estimates(), sizes, sent.append)
    with ExitStack() as stack:
        stack.enter_context(slot_broker.Broker(Pools(tmp_path, sizes), ledger, "b", sent.append))

        def start(name, script, *more):
            command = [*SLOTS, "sh", "-c", script, "-c", name, *more, "-o", "build/temp.x/a.o"]
            env = {**os.environ, slots.VARIABLE: "b 2 1"}
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            return stack.enter_context(subprocess.Popen(command, env=env, **pipes))

        yield start, lambda: [one for one in sent if isinstance(one, events.CallEnded)]


def taking(mebibytes, then="pass"):
    return f"{sys.executable} -ISc 'import time; kept = b\"x\" * {mebibytes * MIB}; {then}'"


def test_a_compiles_figures_include_its_children(broker):
    start, ended = broker
    busy = 'exec("while time.process_time() < 0.3: pass")'
    assert start("a.c", f"{taking(100, busy)}; true").wait() == 0
    (call,) = ended()
    assert 100 * MIB < call.peak_bytes < 120 * MIB and 0.3 <= call.cpu_seconds <= call.seconds


def test_a_killed_compiler_runs_again_and_prints_once(broker):
    start, ended = broker
    compile = start("a.c", "echo warning; [ -e once ] || { touch once; kill -9 $$; }")
    assert (compile.stdout.read(), compile.wait()) == ("warning\n", 0)
    assert [call.outcome for call in ended()] == ["killed", "ok"]


def test_a_file_that_is_killed_even_alone_fails_and_an_error_is_not_repeated(broker):
    start, ended = broker
    compile = start("a.c", "echo 'gcc: fatal error: Killed signal terminated' >&2; exit 1")
    assert "/a.c was killed" in compile.stdout.read() and compile.wait() == 1
    assert start("b.c", "echo '    1 | y ? Alive : Killed' >&2; exit 1").wait() == 1
    assert start("from-a-pipe.c", "kill -9 $$", "-").wait() == 137
    assert [call.outcome for call in ended()] == [*["killed"] * 3, "failed", "killed"]


def test_cargo_hears_of_a_crates_metadata_at_once_and_only_once(broker):
    line = '{"artifact":"liba.rmeta","emit":"metadata"}'
    script = f"echo '{line}' >&2; [ -e heard ] && exit; until [ -e heard ]; do sleep 0.01; done"
    compile = broker[0]("a.rs", f"{script}; kill -9 $$", "--json=diagnostic,artifacts")
    assert compile.stdout.readline() == f"{line}\n"
    Path("heard").touch()
    assert (compile.stdout.read(), compile.wait()) == ("", 0)


def test_what_is_known_to_be_large_waits_for_its_memory_and_gets_only_the_threads_that_fit():
    known = Estimates({key_of(name): Figure(1, 6 * GIB) for name in ("link a.so", "a.cu")})
    ledger = Ledger(known, Sizes(0, 4, 4, 32, 4), print)
    link, nvcc = Call(0, 1, 1, slots.LINK, name="link a.so"), Call(0, 4, 4, "compile", name="a.cu")
    probe, killed = Call(0, 1, 1, slots.PROBE), Call(0, 1, 1, slots.PROBE, kills=1, memory=8)
    for call in (link, nvcc, probe, killed):
        ledger.estimate(call)
    assert (link.needs_slot, killed.needs_slot, probe.needs_slot) == (True, True, False)
    assert nvcc.threads == 2


@pytest.mark.parametrize(("machine", "is_stopped"), [(0.2, False), (0.95, True)])
def test_memory_that_others_only_hold_stops_no_compiler(machine, is_stopped, monkeypatch):
    monkeypatch.setattr(memory_watch, "used_share_of_machine", lambda: machine)
    pools = Mock(sizes=Sizes(0, 2, 2, 32, 1), memory_in=len, take_memory=lambda _: set())
    calls = [Call(pid, 1, 1, slots.COMPILE, held={pid}) for pid in (1, 2)]
    memory_watch.make_room(calls, {pid: Tree([], pid * GIB, 0) for pid in (1, 2)}, pools)
    assert [call.was_stopped for call in calls] == [is_stopped, False]


def test_the_smaller_of_two_growing_compilers_gives_way(broker, monkeypatch):
    """The builder has 160 MiB here."""
    monkeypatch.setattr(memory_watch, "MEMORY_SLOT", 20 * MIB)
    start, ended = broker
    wait_for = "while [ ! -e {} ]; do sleep 0.01; done".format
    both = f"touch {{}}; {wait_for('large')}; {wait_for('small')}; "
    large = start("large.c", both.format("large") + taking(110, "time.sleep(0.7)"))
    second_time = "[ -e small ] && exit; "
    small = start("small.c", second_time + both.format("small") + taking(50, "time.sleep(30)"))
    assert (large.wait(), small.wait()) == (0, 0)
    assert ended()[0].name.endswith("small.c") and ended()[0].outcome == "stopped"
    assert sorted(call.outcome for call in ended()) == ["ok", "ok", "stopped"]


def test_a_call_that_outlasts_its_trial_waits_for_a_slot_and_prints_once(monkeypatch, capfd):
    asked, answers = [], iter(["0", "1", slots.DONE])
    monkeypatch.setattr(slots, "_tell", lambda _, text: asked.append(text) or next(answers))
    monkeypatch.setattr(slots, "kind_of", lambda _: slots.SCRIPTED)
    monkeypatch.setattr(slots, "_TRIAL_SECONDS", 1)
    script = 'echo begun; while [ "$(ulimit -t)" = 1 ]; do while :; do :; done; done'
    env = {**os.environ, slots.VARIABLE: "none 1 1"}
    assert slots.run_in_slot(["sh", "-c", script], env, 1, 1) == 0
    assert [text.split()[0] for text in asked[:2]] == [slots.SCRIPTED, slots.COMPILE]
    assert capfd.readouterr() == ("begun\n", "")
