"""Many builds on one host."""

import json
import re
import threading
from pathlib import Path

import pytest

from tests.support import projects
from tests.support.running import build, start, steps_run, until, value_of, vbuild


def test_eight_checkouts_at_once_each_get_their_own_constant(tmp_path):
    first = projects.setuptools(tmp_path / "0")
    checkouts = [first.checkout(tmp_path / str(n)).set_value(n) for n in range(1, 9)]
    builds = [start(checkout, "build", "--json") for checkout in checkouts]
    assert [value_of(one.finish().wheel) for one in builds] == list(range(1, 9))
    # extra.c is the same in all of them, and is compiled once.
    assert sum(one.target["cache_misses"] for one in builds) == 9


def slow_project(root, files):
    sources = {f"csrc/slow{n}.c": projects.slow_source(f"f{n}", 1) for n in range(files)}
    return projects.cmake(root).write(sources)


def running_compilers():
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            words = path.read_bytes().split(b"\0")
        except OSError:
            continue
        found += [path] if words[0].endswith(b"/cc1") and b"csrc/slow" in b"".join(words) else []
    # One may have ended, and the next begun, while the list was being read.
    return sum(map(Path.exists, found))


def test_four_projects_at_once_never_run_more_compilers_than_fit(tmp_path):
    four = [slow_project(tmp_path / str(n), 4) for n in range(4)]
    counts, ended = [], threading.Event()

    def count():
        while not ended.wait(0.05):
            counts.append(running_compilers())

    threading.Thread(target=count, daemon=True).start()
    try:
        for one in [start(project, "build", env={"VBUILD_CPUS": "2"}) for project in four]:
            one.finish()
    finally:
        ended.set()
    assert max(counts) == 2


SLOW_COMPILER = """#!/bin/sh
case "$*" in *" -c "*slow*) echo "slow compile" >&2; sleep 8;; esac
exec gcc "$@"
"""


@pytest.mark.slow
def test_a_tiny_build_is_not_stuck_behind_a_hundred_slow_compiles(tmp_path):
    """The slots are those of all tests, so the time is counted in the large build's compiles."""
    one_slot = {"VBUILD_CPUS": "1"}
    large = projects.cmake(tmp_path / "large").write({"slow-cc": SLOW_COMPILER})
    large.write({f"csrc/a_slow{n}.c": f"int f{n};\n" for n in range(100)})
    (large / "slow-cc").chmod(0o755)
    large.configure(before_build="export CC=$PWD/slow-cc")
    tiny = projects.cmake(tmp_path / "tiny").configure(incremental=False)
    build(tiny)
    running = start(large, "build", env=one_slot)
    try:
        running.await_line("] slow compile")
        small = start(tiny.set_value(2), "build", "--json", env=one_slot)
        small.await_line("rebuilding: csrc/value.h")
        before = running.err.count("] slow compile")
        until(lambda: "waits for a compile slot" in vbuild(tiny, "status").out, 60)
        small.await_line("compiler cache: hits")
        assert running.err.count("] slow compile") - before <= 3
        assert value_of(small.finish().wheel) == 2
        assert "waiting for a compile slot" in small.err + running.err
    finally:
        running.child.terminate()
    running.finish(143)


HOLDS_ITS_SLOT = """#!/bin/sh
case "$*" in *" -c "*csrc*) sleep 600;; esac
exec gcc "$@"
"""
PROBES = """\
import subprocess
subprocess.run(["gcc", "-c", "csrc/extra.c", "-o", "probe.o"], timeout=60, check=True)
subprocess.run(["cmake", "-S.", "-B/tmp/probes"], timeout=120, check=True)
subprocess.run(["gcc", "-shared", "probe.o", "-o", "probe.so"], timeout=60, check=True)
raise SystemExit("all probes have passed")
"""


def test_probes_and_links_go_past_a_long_compile_and_status_names_its_holder(tmp_path):
    one_slot = {"VBUILD_CPUS": "1"}
    hog = projects.setuptools(tmp_path / "hog").write({"slow-cc": HOLDS_ITS_SLOT})
    (hog / "slow-cc").chmod(0o755)
    running = start(hog.configure(before_build="export CC=$PWD/slow-cc"), "build", env=one_slot)
    other = projects.setuptools(tmp_path / "other").write({"setup.py": PROBES})
    other.write({"CMakeLists.txt": "cmake_minimum_required(VERSION 3.24)\nproject(probes C)"})
    try:
        running.await_line("/slow-cc ")
        holds = rf"{running.child.pid} .* holds 1 compile slot"
        until(lambda: re.search(holds, vbuild(hog, "status").out), 60)
        assert "all probes have passed" in build(other, env=one_slot, code=1).target["error"]
    finally:
        running.child.terminate()
    running.finish(143)


def test_a_test_that_hangs_is_ended(tmp_path):
    test = {"command": "echo begun; sleep 600", "timeout_minutes": 0.05}
    error = build(projects.setuptools(tmp_path).configure(test=test), code=1).target["error"]
    assert "it ran for over 0.05 minutes" in error and "begun" in error


@pytest.mark.slow
def test_an_import_that_hangs_is_ended(tmp_path):
    project = projects.setuptools(tmp_path).configure(test={"timeout_minutes": 0.05})
    error = build(project.write({"mod/__init__.py": "while True: pass"}), code=1).target["error"]
    assert "still loading after the 0.05 minutes" in error


def test_variants_compile_together_and_a_true_conflict_names_its_holder(tmp_path):
    both = {**projects.CUDA, "cpu": {}, "before_build": "echo HOLDING; sleep 600"}
    project = projects.setuptools(tmp_path / "one", both)
    holder = start(project, "build", "--all")
    try:
        for target in ("cpu", "cu129"):
            holder.await_line(f"[{target}-cp312-x86_64] HOLDING")
        who = rf"held by process {holder.child.pid} \(\w+, in {re.escape(str(project.root))}, since"
        error = build(project, "--cpu", "--lock-timeout=0.5", code=1).target["error"]
        assert re.search(rf"cpu-cp312-x86_64 in \S+/dist, {who}", error)
        other = project.checkout(tmp_path / "other").set_value(2)
        error = build(other, "--cpu", "--lock-timeout=2", code=1).target["error"]
        assert re.search(rf"the compiler cache of \w+ cpu-x86_64, {who}", error)
        assert "the caches of" in vbuild(project, "cache", "prune", "--lock-timeout=0", code=1).err
        waiter = start(projects.setuptools(tmp_path / "third"), "build", "--max-builds=2")
        waiter.await_line("waiting for a place among the builds, held by process")
        locks = json.loads(vbuild(project, "status", "--json").out)["locks"]
        assert {(lock["pid"], lock["waiting"]) for lock in locks if "place" in lock["lock"]} == {
            (holder.child.pid, False),
            (waiter.child.pid, True),
        }
    finally:
        holder.child.terminate()
    holder.finish(143)
    waiter.finish()
    until(lambda: not vbuild(project, "status").out, 5)


def test_the_job_count_reaches_every_tool_and_rebuilds_nothing(tmp_path):
    names = "$MAX_JOBS $CMAKE_BUILD_PARALLEL_LEVEL $CARGO_BUILD_JOBS $MAKEFLAGS $NVCC_THREADS"
    names += " $CCACHE_MAXSIZE"
    project = projects.setuptools(tmp_path).write(
        {"setup.py": f'import os; os.system("echo JOBS {names}")\n{projects.SETUP_PY}'}
    )
    small = {"VBUILD_CPUS": "8", "VBUILD_MEMORY": "6g"}
    assert "JOBS 3 3 3 -j3 1 20G" in build(project, env=small).err
    assert not steps_run(build(project, "--jobs=1").err)
    done = build(project.set_value(2), env={**small, "MAX_JOBS": "5"})
    assert "JOBS 5 5 5 -j5 1" in done.err and "MAX_JOBS asks for 5 compilers" in done.err


def test_keep_going_finishes_the_rest_and_a_killed_compiler_is_named(tmp_path):
    project = projects.setuptools(tmp_path).configure(python=["3.12", "3.13"])
    project.write(
        {"cc.sh": '#!/bin/sh\ncase "$*" in *extra.c*) kill -9 $$;; esac\nexec gcc "$@"\n'}
    )
    (project / "cc.sh").chmod(0o755)
    project.configure(before_build='[ "$PYTHON_VERSION" = 3.13 ] || export CC=$PWD/cc.sh')
    assert [t["status"] for t in build(project, code=1).targets] == ["failed", "skipped"]
    failed, built = build(project, "--keep-going", code=1).targets
    assert "lack of memory" in failed["error"] and "job_memory_gb" in failed["error"]
    assert [path.name for path in (project / "dist").iterdir()] == [Path(built["wheel"]).name]


def test_doctor_gives_its_figures_with_their_sources(tmp_path):
    findings = json.loads(vbuild(tmp_path, "doctor", "--json", env={"VBUILD_CPUS": "3"}).out)
    found = {finding["name"]: finding["message"] for finding in findings["findings"]}
    assert found["cpus"] == "3, from VBUILD_CPUS" and re.match(
        r"[\d.]+ GiB, from the", found["memory"]
    )
    assert {"engine", "buildx", "buildkit", "jobs", "disk", "collection"} < found.keys()


def test_a_step_that_is_slow_to_start_is_not_taken_for_one_that_waits(tmp_path):
    slow = '#!/bin/sh\n[ "$1" != build ] || sleep 6\nexec /opt/vbuild/bin/vbuild-step "$@"\n'
    project = projects.setuptools(tmp_path).write({"slow.sh": slow})
    project.configure(
        setup={"run": "install slow.sh /opt/venv/bin/vbuild-step", "files": "slow.sh"}
    )
    done = build(project, "--lock-timeout=1")
    assert done.target["seconds"] > 6 and "waiting for" not in done.err


def test_a_shared_wheel_that_failed_on_the_first_python_is_not_published_by_the_second(tmp_path):
    project = projects.setuptools(tmp_path).configure(
        python=["3.11", "3.12"], test={"command": "test $PYTHON_VERSION = 3.12"}
    )
    abi3 = '.c")), py_limited_api=True)], options={"bdist_wheel": {"py_limited_api": "cp311"}})'
    done = build(project.replace("setup.py", '.c")))])', abi3), "--keep-going", code=1)
    assert [target["status"] for target in done.targets] == ["failed", "skipped"]
    assert "also installs on Python 3.11" in done.err and not (project / "dist").exists()
