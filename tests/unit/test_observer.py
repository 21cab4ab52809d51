"""The real observer leaves a command as it is, and tells ccache what a compiler did not list."""

import errno
import shlex
import subprocess
import sys

import pytest

from vbuild.container.compile import object_inputs
from vbuild.container.observe import trace


def python(program):
    return shlex.join([sys.executable, "-ISc", program])


@pytest.mark.parametrize(
    "script",
    [
        "sh -c 'exit 3'; echo $?",
        "{ sh -c 'kill -9 $$'; } 2>/dev/null; echo $?",
        "sleep 30 & kill $!; wait $!; echo $?",
        "sh -c 'echo $PPID' | grep -cx $$; sh -c 'echo $$' >pid & wait $!; grep -cx $! pid; rm pid",
        "yes | head -n 1",
        "echo 'int main() {}' | cc -xc - -fsanitize=address -o m && ./m; echo $?; rm -f m",
        "echo in | cat; cat <&- 2>&1; /bin/echo closed >&-",
        "echo 'echo no first line' >bare; chmod +x bare; ./bare; ./a; ./missing",
        "ldd /bin/ls | grep libc | cut -d '(' -f 1",
        "realpath folder/../a; cd folder; realpath -e missing",
        "head -c 300000 /dev/zero | wc -c; head -c 300000 /dev/zero",
        "sh -c 'sleep 0.1; echo on' & kill -STOP $!; sleep 0.05; kill -CONT $!; wait",
        python("import os, threading as t; t.Thread(target=os.execlp, args=['echo'] * 3).start()"),
    ],
)
def test_a_command_behaves_as_it_does_unobserved(script, bench):
    cold = bench.cold(f"{script}\nexit")
    assert cold.out or cold.err
    for _ in range(2):
        assert bench.build(script).effects == cold.effects


def test_a_server_outlives_the_build_and_still_opens_files(bench):
    bench.build("mkfifo go answer; sh -c '(cat go; cat a >answer) >/dev/null 2>&1 &'")
    (bench.tree / "go").write_text("")
    assert (bench.tree / "answer").read_text() == "a"


def test_each_command_has_an_observer_of_its_own(bench):
    tracer = "grep TracerPid /proc/self/status"
    bench.sources["Makefile"] = f"all: x y\nx y:\n\t@sh -c '{tracer}' $@\n"
    assert len(set(bench.build(f"{tracer}; make -s").out.splitlines())) == 3


def test_a_download_appears_only_when_it_is_asked_for(bench, tmp_path):
    bench.offers = str(tmp_path / "offers")
    offer = tmp_path / "offers" / bench.tree.relative_to("/") / "cache/archive"
    offer.parent.mkdir(parents=True)
    offer.write_text("kept")
    script = "[ ! -e cache ] && [ -f cache/archive ]"
    assert bench.build(script).text("cache/archive") == "kept" and not offer.exists()
    assert bench.build(script).text("cache/archive") == "kept"


@pytest.mark.parametrize(
    ("edited", "is_valid"),
    [("a", True), ("other", True), ("b", False), ("absent", False), ("no/such/header", False)],
)
def test_an_object_depends_on_what_its_compiler_did_not_list(
    edited, is_valid, bench, tmp_path, monkeypatch
):
    """`a` is listed, and so is ccache's concern."""
    log, scratch = tmp_path / "log", str(tmp_path / "scratch")
    bench.build(
        f"sh -c '[ -e {trace.REQUEST}log{log} ]; cat a b absent no/such/header >object 2>&1'\n"
        "echo object: a >object.d"
    )
    monkeypatch.chdir(bench.tree)
    (tmp_path / "scratch/digests").mkdir(parents=True)
    object_inputs.add_to("object.d", str(log), scratch)
    inputs = object_inputs.take_from("object.d")
    assert (bench.tree / "object.d").read_text() == "object: a\n"
    (bench.tree / edited).parent.mkdir(parents=True, exist_ok=True)
    (bench.tree / edited).write_text("edited")
    assert object_inputs.are_unchanged(inputs, scratch) == is_valid


def test_a_change_of_the_root_folder_is_a_blind_spot(bench):
    assert not bench.build("cat a").session.tally.blind_spots
    done = bench.build(python("import os\ntry: os.chroot('/')\nexcept OSError: pass"))
    (spot,) = done.session.tally.blind_spots
    assert spot.endswith("changed its view of the file system")


# Stands before libc's `syscall`: prints each call to seccomp, and fails it with $REFUSAL if set.
_SECCOMP_SPY = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
long syscall(long number, long mode, long flags, void *filter, long more) {
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    if (number != SYS_seccomp) return real(number, mode, flags, filter, more);
    errno = atoi(getenv("REFUSAL"));
    long result = errno ? -1 : real(number, mode, flags, filter);
    dprintf(1, "spec_allow=%d result=%ld\n", flags == SECCOMP_FILTER_FLAG_SPEC_ALLOW, result);
    return result;
}
"""


@pytest.mark.parametrize(("refusal", "result"), [(0, 0), (errno.EINVAL, -1), (errno.ENOSYS, -1)])
def test_the_filter_leaves_speculation_alone_where_the_kernel_knows_how(
    refusal, result, bench, tmp_path
):
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "spy.so", "-ldl"]
    subprocess.run(command, input=_SECCOMP_SPY.encode(), check=True)
    env = {"LD_PRELOAD": str(tmp_path / "spy.so"), "REFUSAL": str(refusal)}
    done = bench.build("cp a copy", env)
    assert done.out == f"spec_allow=1 result={result}\n"
    assert str(bench.tree / "copy") in done.session.outermost["script"].seen.before
