import getpass
import itertools
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest

from vbuild.commands import caches
from vbuild.core.errors import BuildError
from vbuild.core.host import state
from vbuild.core.host.claims import live_claims, lock_folder, new_claim, stake
from vbuild.core.host.locks import Locks
from vbuild.core.host.stop import Stop, Stopped
from vbuild.core.jobs.projects import open_project
from vbuild.core.jobs.publishing import copy_atomically
from vbuild.core.jobs.rendered import staging
from vbuild.core.manifest import load_manifest


def locks(timeout=0, on_wait=print):
    return Locks("target", timeout, Stop(), on_wait)


def test_builds_share_the_caches_and_a_prune_waits_for_them():
    refused = pytest.raises(BuildError, match=f"caches of a, held by process {os.getpid()}")
    with (
        locks().caches("a", "here"),
        locks().caches("a", "here"),
        locks().caches("b", "here", alone=True),
        refused,
    ):
        locks().caches("a", "here", alone=True).__enter__()
    with locks().caches("a", "here", alone=True):
        assert [claim.lock for claim in live_claims()] == ["the caches of a"]


def test_a_prune_does_not_wait_for_builds_on_another_builder():
    with locks().caches("a", "there"), locks().caches("a", "here", alone=True):
        assert len(live_claims()) == 2


def queue_up(takes):
    """Start a waiter for each function, in turn. Returns them, and the order of their service."""
    order, threads = [], []

    def wait(number, take, waits):
        with take(locks(20, lambda _: waits.set())):
            order.append(number)

    for number, take in enumerate(takes):
        threads.append(
            threading.Thread(target=wait, args=[number, take, waits := threading.Event()])
        )
        threads[-1].start()
        assert waits.wait(10)
    return threads, order


@pytest.mark.parametrize("take", [lambda own: own.build(1), lambda own: own.output("a", Path("/"))])
def test_six_waiters_are_served_in_order(take):
    with take(locks()):
        threads, order = queue_up([take] * 6)
    # A newcomer does not slip in between.
    with take(locks(20)):
        assert order == list(range(6))
    for thread in threads:
        thread.join()


def test_a_prune_is_not_starved_by_later_builds():
    takes = [lambda own: own.caches("a", "here", alone=True), lambda own: own.caches("a", "here")]
    with locks().caches("a", "here"):
        threads, order = queue_up(takes)
    for thread in threads:
        thread.join()
    assert order == [0, 1]


def test_a_waiter_that_has_gone_silent_is_passed():
    waiting = new_claim("a place among the builds", "other", waiting=True)
    with stake(waiting) as path:
        with pytest.raises(BuildError, match="builds, behind process"):
            locks().build(8).__enter__()
        os.utime(path, (0, 0))
        with locks().build(8):
            assert len(live_claims()) == 2


def test_the_lowest_limit_on_builds_holds():
    with locks().build(2), locks().build(8), pytest.raises(BuildError, match="a place among"):
        locks().build(8).__enter__()


def test_a_waiter_is_listed_and_gets_the_lock_in_the_end(tmp_path):
    waits, got = threading.Event(), []

    def wait():
        with locks(10, lambda _: waits.set()).output("a", tmp_path):
            got.append(True)

    with locks().output("a", tmp_path):
        (thread := threading.Thread(target=wait)).start()
        assert waits.wait(10) and [claim.waiting for claim in live_claims()] == [False, True]
    thread.join()
    assert got and not live_claims()


HOLDER = """
import gc, sys
from vbuild.core.host.locks import Locks
from vbuild.core.host.stop import Stop
gc.disable()
held = Locks("target", 0, Stop(), print).caches("a", "here", alone=True)
held.__enter__()
# A cycle that only the interpreter's last collection finds, after modules are torn down.
cycle = [held]
cycle.append(cycle)
sys.late = cycle
del held, cycle
"""


@pytest.mark.parametrize("end", ["", "import os; os.kill(os.getpid(), 9)"], ids=["exit", "kill"])
def test_a_process_that_ends_with_a_lock_prints_nothing_and_frees_it(end):
    done = subprocess.run([sys.executable, "-Xdev", "-c", HOLDER + end], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (-9 if end else 0, b"", b"")
    assert not live_claims()
    with locks().caches("a", "here", alone=True):
        assert len(list(lock_folder().glob("*.claim"))) == 1


@pytest.mark.skipif(os.geteuid(), reason="needs to become another user")
def test_another_user_is_counted_and_can_take_a_lock_after_us(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        monkeypatch.setenv("VBUILD_LOCK_DIR", f"{folder}/locks")
        mask = os.umask(0o077)
        try:
            with locks().build(1), locks().caches("a", "here"):
                os.seteuid(65534)
                try:
                    with locks().caches("a", "here"), pytest.raises(BuildError, match="root"):
                        locks().build(8).__enter__()
                finally:
                    os.seteuid(0)
        finally:
            os.umask(mask)


def test_a_dead_runs_folder_is_swept_and_a_live_ones_is_not():
    dead = state.folder("work", "dead")
    with state.work_folder() as live, state.work_folder():
        assert live.exists() and not dead.exists()
    assert not live.exists()


def test_a_stopped_build_writes_no_output(tmp_path):
    (wheel := tmp_path / "a.whl").write_text("new")
    (out := tmp_path / "dist").mkdir()
    (out / "a.whl").write_text("old")
    (stop := Stop()).requested = True
    with pytest.raises(Stopped):
        copy_atomically(wheel, out, "target", stop)
    assert [path.read_text() for path in out.iterdir()] == ["old"]
    copy_atomically(wheel, out, "target", Stop())
    assert [path.read_text() for path in out.iterdir()] == ["new"]


def test_the_main_context_has_one_path_unless_a_running_build_has_other_files_there(tmp_path):
    def use(name, text):
        (staged := tmp_path / name).mkdir()
        (staged / "file").write_text(text)
        return staging.use_stable_context(staged, "project")

    stable = staging.stable_context("project") / "file"
    with use("first", "one"), use("same", "one"):
        assert not use("other", "two") and stable.read_text() == "one"
    with use("later", "two"):
        assert stable.read_text() == "two"


def test_a_cache_folder_has_many_readers_or_one_writer(tmp_path):
    with (
        locks().cache_folder(tmp_path, write=False),
        locks().cache_folder(tmp_path, write=False),
        pytest.raises(BuildError, match=f"the cache in {tmp_path}"),
    ):
        locks().cache_folder(tmp_path, write=True).__enter__()


def test_logs_and_rejected_wheels_are_kept_for_30_days():
    paths = {}
    for kind, days in itertools.product(("logs", "rejected"), (29, 31)):
        paths[kind, days] = state.folder(kind, str(days))
        os.utime(paths[kind, days], (0, time.time() - days * 86400))
    with state.work_folder():
        assert [key for key in paths if paths[key].exists()] == [("logs", 29), ("rejected", 29)]


def test_status_lists_each_lock_as_json(vbuild):
    with locks().build(3):
        said = vbuild("status", "--json").json
    (lock,) = said["locks"]
    assert said["format"] == 1 and lock.pop("since") == pytest.approx(time.time(), abs=60)
    assert (
        lock.items()
        >= {
            "lock": "a place among the builds",
            "waiting": False,
            "target": "target",
            "limit": 3,
            "pid": os.getpid(),
            "user": getpass.getuser(),
            "folder": str(Path.cwd()),
        }.items()
    )


def test_a_prune_removes_the_source_archives_unless_its_globs_leave_them_out(project, monkeypatch):
    monkeypatch.setattr(caches, "_remove_archives", lambda _: 5)
    name = open_project(load_manifest()).name
    removed = [caches.prune(name, [], globs, 0, print)[-1] for globs in ([], ["sou*"], ["build/*"])]
    assert removed == [5, 5, 0]
