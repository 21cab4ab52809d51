"""The real observer, on shell commands. tests/real/test_reuse.py has it watch real builds."""

import errno
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from vbuild.container.compile import cargo, object_inputs
from vbuild.container.observe import observer, trace
from vbuild.container.observe.actions import Phase, Places, Role, observe


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    folder = tmp_path_factory.mktemp("observer")
    observer.build_observer("cc", folder)
    assert (folder / observer.SHORTCUT.name).exists()
    return folder / observer.PROGRAM.name


@pytest.fixture
def watch(program, tmp_path):
    tree, log = tmp_path / "tree", tmp_path / "log"
    (tree / "folder").mkdir(parents=True)
    for name in ("a", "b", "folder/c"):
        (tree / name).write_text(name)

    def run(script, code=0):
        command = [program, log, tmp_path / "offers", "sh", "-c", script]
        assert subprocess.run(command, cwd=tree, timeout=20).returncode == code
        places = Places(str(tree), (f"{tree}/",), ("/proc/",), lambda path: False)
        return observe([(Phase.WHEEL, log)], places, lambda name: True)

    run.tree, run.log = tree, log
    return run


def of(seen, name):
    (action,) = (action for action in seen.actions.values() if action.program == name)
    return action


def names(paths):
    return sorted(path.rpartition("/tree/")[2] for path in paths)


def test_each_use_of_a_file_is_put_down_to_its_program(watch):
    seen = watch("ln -s folder link; cp link/c copy; ls folder; (cd folder; stat ../no/such); true")
    assert names(of(seen, "cp").reads) == ["folder/c"] and names(of(seen, "cp").outputs) == ["copy"]
    assert names(of(seen, "ls").lists) == ["folder"] and of(seen, "ls").is_query
    assert "no/such" in names(of(seen, "stat").looks)


def test_opens_in_a_row_count_once(watch):
    assert list(of(watch("cat a a b a; true"), "cat").reads.values()) == [2, 1]


def test_a_compile_is_one_action_with_all_that_it_starts(watch):
    mark = trace.REQUEST + trace.COMPILE_MARK + "cc"
    action = of(watch(f"sh -c '[ -e {mark} ]; cat a >tmp; cat tmp b >out; rm tmp'; true"), "cc")
    assert action.role is Role.COMPILE and action.is_direct
    assert {"a", "b"} < set(names(action.reads)) and names(action.outputs) == ["out"]


@pytest.mark.parametrize(("script", "code"), [("exit 3", 3), ("kill -9 $$", -9)])
def test_the_commands_end_is_the_observers(script, code, watch):
    assert watch(script, code).actions


def test_a_server_outlives_the_command_and_still_opens_files(watch):
    os.mkfifo(watch.tree / "go")
    os.mkfifo(watch.tree / "answer")
    watch("(cat go; cat a >answer) >/dev/null 2>&1 &")
    (watch.tree / "go").write_text("")
    assert (watch.tree / "answer").read_text() == "a"


def test_an_offer_appears_only_when_it_is_asked_for(watch, tmp_path):
    offer = tmp_path / "offers" / watch.tree.relative_to("/") / "cache/archive"
    offer.parent.mkdir(parents=True)
    offer.write_text("kept")
    watch("[ ! -e cache ] && [ -f cache/archive ]")
    assert (watch.tree / "cache/archive").read_text() == "kept" and not offer.exists()


def test_an_offered_folder_appears_only_when_it_is_made(watch, tmp_path):
    offer = tmp_path / "offers" / watch.tree.relative_to("/") / "build.folder"
    offer.mkdir(parents=True)
    (offer / "object").touch()
    watch("[ ! -e build ] && [ ! -e build/object ] && mkdir build && [ -e build/object ]")
    assert not offer.exists()


def test_events_are_whole_across_blocks_and_in_a_log_that_is_cut_short(tmp_path):
    rows = [("r", str(n), f"given {n}", "real\n" * (n % 50)) for n in range(20_000)]
    text = "".join(f"{kind}{pid}\0{first}\0{second}\0" for kind, pid, first, second in rows)
    (tmp_path / "log").write_text(text + "r1\0cut")
    assert list(trace.events(tmp_path / "log")) == rows


@pytest.mark.parametrize(
    ("edited", "is_valid"),
    [("a", True), ("other", True), ("b", False), ("absent", False), ("no/such/header", False)],
)
def test_an_object_depends_on_what_its_compiler_did_not_list(
    edited, is_valid, watch, tmp_path, monkeypatch
):
    """`a` is listed, and so is ccache's concern."""
    watch("cat a b absent no/such/header >object 2>&1; printf 'object: a\n' >object.d")
    monkeypatch.chdir(watch.tree)
    (tmp_path / "scratch/digests").mkdir(parents=True)
    scratch = str(tmp_path / "scratch")
    object_inputs.add_to("object.d", str(watch.log), scratch)
    inputs = object_inputs.take_from("object.d")
    assert (watch.tree / "object.d").read_text() == "object: a\n"
    (watch.tree / edited).parent.mkdir(parents=True, exist_ok=True)
    (watch.tree / edited).write_text("edited")
    assert object_inputs.are_unchanged(inputs, scratch) == is_valid


def test_a_change_of_the_root_folder_is_a_blind_spot(watch):
    assert not watch("cat a").blind_spots
    program = "import os\ntry: os.chroot('/')\nexcept OSError: pass"
    (spot,) = watch(shlex.join([sys.executable, "-ISc", program])).blind_spots
    assert spot.endswith("changed its root folder")


def test_a_dependency_crate_stays_built_until_a_source_that_it_read_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(cargo, "TARGET", tmp_path)
    monkeypatch.setattr(cargo, "BUILD", built := tmp_path / "build")
    actions = {
        "own": Mock(reads=["/src/own.rs"], looks=[], lists=[]),
        "dependency": Mock(reads=["/src/config.h"], looks=[], lists=[]),
    }
    seen = Mock(crates={"own": "/src", "dependency": "/registry/dependency"}, actions=actions)

    def survives(own, config):
        built.mkdir(exist_ok=True)
        folder = cargo.Folder(Path("/src"), {"/src/own.rs": own, "/src/config.h": config})
        folder.open("settings", keep=True)
        folder.close(seen)
        return built.exists()

    assert [survives("a", "a"), survives("b", "a"), survives("b", "b")] == [False, True, False]


# Stands before libc's `syscall`: prints each call to seccomp, and fails it with $REFUSAL if set.
_SECCOMP_SPY = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
long syscall(long number, long mode, long flags, void *filter) {
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    if (number != SYS_seccomp) return real(number, mode, flags, filter);
    errno = atoi(getenv("REFUSAL"));
    long result = errno ? -1 : real(number, mode, flags, filter);
    dprintf(1, "spec_allow=%d result=%ld\n", flags == SECCOMP_FILTER_FLAG_SPEC_ALLOW, result);
    return result;
}
"""


@pytest.mark.parametrize(("refusal", "result"), [(0, 0), (errno.EINVAL, -1), (errno.ENOSYS, -1)])
def test_the_filter_leaves_speculation_alone_where_the_kernel_knows_how(
    refusal, result, watch, tmp_path, monkeypatch, capfd
):
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "spy.so", "-ldl"]
    subprocess.run(command, input=_SECCOMP_SPY.encode(), check=True)
    monkeypatch.setenv("LD_PRELOAD", str(tmp_path / "spy.so"))
    monkeypatch.setenv("REFUSAL", str(refusal))
    seen = watch("unset LD_PRELOAD; cp a copy; true")
    assert capfd.readouterr().out == f"spec_allow=1 result={result}\n"
    assert names(of(seen, "cp").outputs) == ["copy"]
