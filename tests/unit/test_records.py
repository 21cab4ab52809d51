"""A command is replayed only if it is on record, and all that it saw is the same now."""

import os
import shlex
import socket
import sys
import zlib

import pytest

from tests.support.random_builds import check_seed
from vbuild.container.observe.trace import COMPILE, COMPILER, REQUEST
from vbuild.container.replay import store


def sh(*scripts):
    """Each script is a command that also leaves an empty file, so that it is worth recording."""
    run = 'sh -c "$1" && : >"$0"'
    names = (f"left-{zlib.crc32(script.encode())}" for script in scripts)
    return "\n".join(
        shlex.join(["sh", "-c", run, *pair]) for pair in zip(names, scripts, strict=True)
    )


def python(program):
    return shlex.join([sys.executable, "-ISc", program])


def rebuilt(bench, script, env=None):
    """Build, and hold the result against a cold build's."""
    cold, done = bench.cold(script, env), bench.build(script, env)
    assert done.effects == cold.effects
    return done


def again(bench, script, env=None):
    """Build so that the script itself runs, and only its commands can be replayed."""
    return rebuilt(bench, f"{script}\n# {os.urandom(4).hex()}", env)


@pytest.mark.parametrize("seed", range(8))
def test_a_random_build_equals_a_cold_one_after_each_random_edit(seed, bench):
    assert check_seed(bench, seed, edits=4)


def test_only_the_commands_that_saw_an_edit_run(bench):
    steps = "cat a >x; echo out", "cat b >y; echo err >&2", "cat x y >z", "wc -c <x >size"
    assert bench.build(sh(*steps)).ran == list(steps)
    done = rebuilt(bench, sh(*steps))
    assert (done.session.tally.ran, done.session.tally.replayed) == ([], 5)
    bench.sources |= {"b": "B", "unread": ""}
    assert rebuilt(bench, sh(*steps)).ran == [steps[1], steps[2]]
    bench.sources["b"] = "b"
    assert not rebuilt(bench, sh(*steps)).ran


@pytest.mark.parametrize(
    ("script", "relevant", "irrelevant"),
    [
        ("cat a", {"a": "A"}, {"b": "B"}),
        ("test -e new; echo $?", {"new": ""}, {"other": ""}),
        ("cat no/such/file", {"no/such/file": "1"}, {"other/file": ""}),
        ("stat -c %s a", {"a": "aa"}, {"a": "A"}),
        ("test -x a; echo $?", {"a": "#!"}, {"a": "aa"}),
        ("echo folder/*", {"folder/d": ""}, {"folder/c": "other"}),
        ("ls -p folder", {"folder/c": None, "folder/c/now-a-folder": ""}, {"a": "other"}),
        ("cat link", {"link": ("link", "b")}, {"b": "B"}),
        ("cat through/c", {"folder/c": "C"}, {"a": "A"}),
        ("./tool", {"interpreter": "#!/bin/sh\necho 2"}, {"a": "A"}),
        ("echo more >>a", {"a": "A"}, {"b": "B"}),
        ("mv folder moved", {"folder/d": ""}, {"a": "A"}),
        ("rmdir folder", {"folder/c": None, "folder/../x": ""}, {"folder/c": "C"}),
        ("mv -n a b", {"b": "B"}, {"folder/c": "C"}),
        ("[ -e n/c ]; ln -s folder n; [ -e n/c ]; echo $?", {"folder/c": None}, {"a": "A"}),
    ],
)
def test_what_a_command_saw_is_an_input_and_nothing_else(script, relevant, irrelevant, bench):
    bench.sources |= {"link": ("link", "a"), "through": ("link", "folder"), "folder/../x": ""}
    bench.sources |= {"tool": "#!./interpreter\n", "interpreter": "#!/bin/sh\necho 1"}
    script += "; true"
    bench.build(sh(script))
    for edit, runs in ((irrelevant, []), (relevant, [script])):
        bench.sources = {n: text for n, text in (bench.sources | edit).items() if text is not None}
        assert again(bench, sh(script)).ran == runs


def test_a_sources_time_is_an_input_except_to_a_compiler(bench):
    steps = "gzip -c a >a.gz", f"[ -e {REQUEST}{COMPILER}{COMPILE} ]; cat a >a.o"
    bench.build(sh(*steps))
    bench.times["a"] = 5
    assert rebuilt(bench, sh(*steps)).ran == [steps[0]]


@pytest.mark.parametrize(
    ("before", "after", "is_same"),
    [
        ("A=1", "A=2", False),
        ("", "cd folder;", False),
        ("", "umask 077;", False),
        ("", "exec 2>&1;", False),
        ("MAX_JOBS=1 MAKEFLAGS=-j1", "MAX_JOBS=8 MAKEFLAGS='-j8 --jobserver-auth=8,9'", True),
        ("MAKEFLAGS='-j1 -- A=1'", "MAKEFLAGS='-j1 -- A=2'", False),
    ],
)
def test_the_same_command_differs_only_in_its_job_count(before, after, is_same, bench):
    bench.build(f"{before} touch made")
    assert rebuilt(bench, f"{after} touch made").ran == ([] if is_same else ["made"])


def test_a_change_to_the_image_is_seen_by_those_that_look_there(bench):
    looks, lists = f"cat {bench.image}/header; true", f"ls {bench.image}"
    bench.build(sh(looks, lists, "cat a"))
    writes = f"cp b {bench.image}/header"
    assert rebuilt(bench, sh(writes, looks, lists, "cat a")).ran == [writes, looks, lists]
    assert not again(bench, sh(writes, looks, lists, "cat a")).ran
    bench.sources["b"] = "B"
    assert rebuilt(bench, sh(writes, looks, lists, "cat a")).ran == [writes, looks]


def test_a_replay_restores_links_modes_removals_and_times(bench):
    script = """\
    mkdir -p new/empty; cp a new/x; ln new/x new/y; ln -s x new/z; chmod 700 new/x new/empty
    rm b; rm -r folder; echo now a file >folder; touch -d 2001-02-03 dated; cp -p a copy"""
    bench.build(sh(script))
    done = again(bench, sh(script))
    assert not done.ran and done.files["new/y"][2] == 2 and "b" not in done.files


def test_replayed_files_are_as_new_as_if_the_command_had_run(bench):
    steps = "touch z; sleep 0.02; touch y", "cp -p first copy"
    compare = "[ z -nt first ] && [ y -nt z ] && [ last -nt y ] && ! [ copy -nt first ]"
    script = f": >first; sleep 0.02\n{sh(*steps)}\nsleep 0.02; : >last; {compare}"
    assert not bench.build(script).code
    bench.build(script.replace("sleep 0.02; :", ":"))
    done = again(bench, script)
    assert not done.code and done.ran == ["0.02"] * 2


def test_a_copy_of_a_times_whole_seconds_follows_its_source(bench):
    script = ": >first\n" + sh("cp first copy; touch -d @$(stat -c %Y first) copy")
    bench.build(script)
    assert not bench.build(f"{script}; true").ran
    first, copy = ((bench.tree / name).stat().st_mtime for name in ("first", "copy"))
    assert copy == int(first)


@pytest.mark.parametrize("tool", ["make -s", "ninja --quiet"])
def test_a_build_tool_finds_the_outputs_of_a_replayed_one_up_to_date(tool, bench):
    bench.sources["Makefile"] = "y: x\n\t@cat x >>y\nx: a\n\t@cat a >>x\n"
    bench.sources["build.ninja"] = "rule r\n command = cat $in >>$out\nbuild x: r a\nbuild y: r x\n"
    bench.build(sh(f"{tool}; true"))
    done = rebuilt(bench, sh(f"{tool}; true") + f"\n{tool} >/dev/null")
    assert done.text("y") == "a" and len(done.ran) == 1


def test_the_order_of_times_is_an_input_of_a_build_tool(bench):
    bench.sources["Makefile"] = "y: x\n\t@echo remade\n"
    assert rebuilt(bench, ": >y; sleep 0.02; : >x; make -s").out == "remade\n"
    assert rebuilt(bench, ": >x; sleep 0.02; : >y; make -s").out == ""


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


@pytest.mark.parametrize(
    ("command", "obstacle"),
    [
        (sh("exit 1"), "failed"),
        (sh("sleep 5 & kill $!; wait; true"), "lost a process to a signal"),
        (sh("sleep 0.2 >/dev/null 2>&1 &"), "left a process running"),
        ("bash -c ': 3<>/dev/tcp/127.0.0.1/{port}'", "used the network"),
        ("cat a >out", "has a stream"),
        ("cat <a", "has a stream"),
        ("echo piped | cat", "has a stream"),
        (sh("echo >&5") + " 5>out", "has a stream"),
        ("mkfifo pipe; echo piped >pipe &\ncat pipe", "shared"),
        (": >log\n" + sh("echo line >>log"), "shared"),
        ("ln a hard\n" + sh("echo line >>hard"), "is a hard link"),
        ("sleep 0", "left no file"),
        (sh("kill -0 $SCRIPT"), "sent a signal"),
        (sh("cat secrets/token"), "read a secret"),
        ("cp secrets/token copy\n" + sh("gzip <copy >packed"), "read a secret"),
        ("TOKEN=$(cat secrets/token) " + sh("echo $TOKEN | base64 >auth"), "was given a secret"),
        (sh("echo hunter$((20 + 2))"), "printed or wrote a secret"),
        (sh("echo hunter$((20 + 2)) >config"), "printed or wrote a secret"),
        ("echo 'x:;@echo >&8; touch x' >Makefile; make -j2 8>out", "has a stream"),
    ],
)
def test_what_is_never_on_record(command, obstacle, bench, port):
    bench.sources["secrets/token"], bench.secrets = "hunter22", ["hunter22"]
    for number in range(2):
        script = f"export SCRIPT=$$; {command.replace('{port}', str(port))}\n# {number}"
        done = bench.build(script)
        assert obstacle in done.session.tally.ran[-1].seen.obstacle
    for path in filter(os.path.isfile, bench.store.rglob("*")):
        content = path.read_bytes()
        packed = path.parent.name == "records" and zlib.decompress(content.partition(b"\n")[2])
        assert b"hunter22" not in (packed or content)


def test_commands_that_append_to_one_file_at_once_lose_no_line(bench):
    steps = [f"echo {n} >>log; sleep 0.05; echo {n} >>log" for n in range(3)]
    script = "".join(f"{sh(step)} &\n" for step in steps) + "wait; sort -o log log"
    for _ in range(3):
        assert again(bench, script).text("log") == "0\n0\n1\n1\n2\n2\n"


def test_a_record_stands_for_one_run_in_a_later_build(bench):
    draws = sh("od -An -N8 -x /dev/urandom >drawn")
    script = f"for n in 1 2; do {draws}; cat drawn; rm drawn left-*; done"
    for number in range(2):
        done = bench.build(f"{script}\n# {number}")
        assert len(set(done.out.splitlines())) == 2
    assert done.session.tally.replayed == 4


def test_a_file_that_another_command_puts_into_ones_own_folder_is_not_stale(bench):
    waits = sh("mkdir out; until [ -e out/x ]; do sleep 0.01; done; cat out/x >result")
    script = f"{waits} &\nuntil [ -d out ]; do :; done; cp a x; mv x out; wait"
    bench.build(script)
    bench.sources["a"] = "A"
    assert rebuilt(bench, script).text("result") == "A"


def test_a_replay_shows_no_file_half_made_and_rewrites_none_for_its_mode(bench):
    writes = sh("head -c 20000000 /dev/zero >draft; chmod +x draft; mv draft big")
    script = f"{writes} &\nuntil [ -e big ]; do :; done; [ -x big ] && echo whole; wait; rm big\n"
    script += "cp /bin/sleep .; sh -c 'cp sleep running'; ./running 5 & sleep 0.05\n"
    script += "chmod 700 running; echo $?; kill $!"
    for number in range(2):
        assert bench.build(f"{script}\n# {number}").out == "whole\n0\n"


def test_the_commands_of_a_failed_build_are_on_record(bench):
    steps = "cat a >x", "grep -q right b", "cat x b >y"
    assert bench.build("set -e\n" + sh(*steps)).code
    bench.sources["b"] = "right"
    assert rebuilt(bench, "set -e\n" + sh(*steps)).ran == list(steps[1:])


def test_an_enclosing_command_is_recorded_after_a_replayed_removal(bench):
    bench.build(sh("rm -r folder"))
    assert not again(bench, sh("rm -r folder")).session.outermost["script"].seen.obstacle


def test_an_enclosing_command_has_the_inputs_of_those_that_were_replayed(bench):
    bench.build(sh("cat a"))
    assert not rebuilt(bench, f"{sh('cat a')}; true").ran
    bench.sources["a"] = "A"
    assert rebuilt(bench, f"{sh('cat a')}; true").out == "A"


@pytest.mark.parametrize("part", ["records", "blobs"])
@pytest.mark.parametrize(
    "damage", [lambda old: b"", lambda old: old[:-1] + b"?", lambda old: old[:-9], None]
)
def test_a_damaged_store_costs_only_time(part, damage, bench):
    script = sh("cat a b a b a b a b a b >x", "cat x x >y")
    bench.build(script)
    for path in (bench.store / part).iterdir():
        path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    assert rebuilt(bench, script).ran
    assert not rebuilt(bench, script).ran


def test_a_large_file_is_moved_back_unless_it_has_been_changed_since(bench):
    make = sh("head -c 2000000 /dev/zero >large")
    bench.build(make)
    inode = (bench.tree / "large").stat().st_ino
    assert not bench.build(make).ran and (bench.tree / "large").stat().st_ino == inode
    with (bench.tree / "large").open("r+b") as file:
        file.write(b"changed")
    assert bench.build(make).files["large"][1] == bytes(2000000)


_PACKS = """
import base64, hashlib, zipfile
module = open('module.so', 'rb').read()
digest = base64.urlsafe_b64encode(hashlib.sha256(module).digest()).decode().rstrip('=')
with zipfile.ZipFile('a.whl', 'w') as wheel:
    wheel.write('a')
    wheel.writestr(zipfile.ZipInfo('module.so'), module)
    wheel.writestr(zipfile.ZipInfo('a.dist-info/RECORD'), f'module.so,sha256={digest},0')
"""


def test_a_wheel_does_not_store_its_modules_again(bench):
    script = sh("seq 400000 >module.so") + f"\n{python(_PACKS)}"
    for text in "12":
        bench.sources["a"] = text
        bench.build(script)
    blobs = sorted((bench.store / "blobs").iterdir(), key=lambda path: path.stat().st_size)
    assert blobs[-2].stat().st_size < 1000 < blobs[-1].stat().st_size
    assert not rebuilt(bench, script).session.tally.ran
    blobs[-1].write_text("damaged")
    assert rebuilt(bench, script).ran


def test_the_store_keeps_the_last_build_and_as_much_again(bench, monkeypatch):
    monkeypatch.setattr(store, "_ROOM_FOR_OLDER", 0)
    script = sh("cat b >kept", "head -c 100000 /dev/zero | cat a - >x")
    for number in range(5):
        bench.sources["a"] = str(number)
        assert len(bench.build(script).ran) == (1 if number else 2)
    sizes = sorted(path.stat().st_size for path in (bench.store / "blobs").iterdir())
    assert sizes == [0, 1, 100001, 100001]
    # A build that fails early has not shown what is no longer needed.
    bench.build("exit 1")
    assert not bench.build(script).ran
    monkeypatch.setattr(store, "MOST_BYTES", 50000)
    bench.build(script)
    assert sum(path.stat().st_size for path in bench.store.glob("*/*")) < 50000


def test_a_record_names_each_path_once(bench):
    bench.build(python("for _ in range(5000): open('a').close()\nopen('made', 'w')"))
    for path in (bench.store / "records").iterdir():
        text = zlib.decompress(path.read_bytes().partition(b"\n")[2]).decode()
        assert text.count(f'"content","{bench.tree}/a"') == 1


def test_a_replay_removes_nothing_through_a_link_that_it_replaces(bench):
    bench.sources |= {"vendor/z.1": "z", "vendor/z": ("link", "z.1"), "lib": ("link", "vendor")}
    bench.build(script := sh("cp -rL lib copy; rm lib; mv copy lib"))
    done = again(bench, script)
    assert not done.ran and "vendor/z" in done.files


@pytest.mark.parametrize("first", ["cp -a v w; cd w", "mv v w; cd w", "chmod -R u+w v; cd v"])
def test_make_compares_the_times_that_a_copy_has_kept(first, bench):
    bench.sources |= {"v/Makefile": "y: x\n\t@cat x >y\n", "v/x": "new", "v/y": "shipped"}
    script = "touch v/{}; sleep 0.02; touch v/{}\n" + sh(f"{first}; make -s; cat y")
    assert rebuilt(bench, script.format("x", "y")).out == "shipped"
    assert rebuilt(bench, script.format("y", "x")).out == "new"


def test_a_command_that_went_on_after_running_out_of_memory_is_not_recorded(bench):
    script = sh(f"{python('bytearray(300 << 20)')} && echo fast || echo fallback")
    assert bench.build(f"ulimit -v 200000\n{script}").out == "fallback\n"
    assert rebuilt(bench, script).out == "fast\n"
