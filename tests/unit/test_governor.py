"""The governor as an image has it, with real processes that see 64 cores and a quota of 6."""

import subprocess
import venv
from pathlib import Path

import pytest

from vbuild.container.runtime import step

pytestmark = pytest.mark.skipif(
    not list(Path("/usr/lib").glob("*/libgomp.so.1")), reason="needs libgomp"
)

MACHINE = "\naffinity = lambda: 64\nCgroups.cpus = lambda self: (6.0, 'a quota')\n"
POOL = "import ctypes; print(ctypes.CDLL('libgomp.so.1').omp_get_max_threads(), flush=True)"
# What torchrun and vLLM do: choose the workers' count, unless there is one.
CHOOSES = "import os; os.environ.setdefault('OMP_NUM_THREADS', '2')"
WORKER = f"import os, subprocess, sys; subprocess.run([sys.executable, '-c', {POOL!r}], env=%s)"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("image")
    venv.create(root, symlinks=True)
    (site,) = root.glob("lib/*/site-packages")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(step, "site_packages", lambda: site)
        patch.setattr(step, "PYTHON", root / "bin/python")
        patch.setattr(step, "_ENTRYPOINT", root / "bin/vbuild-governor")
        step.install_governor()
    with (site / "vbuild_governor/limits.py").open("a") as limits:
        limits.write(MACHINE)

    def run(*command, entrypoint=True, warning="", **env):
        command = ["vbuild-governor", *command] if entrypoint else command
        env["PATH"] = f"{root}/bin:/usr/bin:/bin"
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
        assert done.stderr == warning
        return done.stdout.split()

    return run


@pytest.mark.parametrize("entrypoint", [True, False])
def test_a_single_process_gets_the_whole_quota(entrypoint, run):
    assert run("python", "-c", POOL, entrypoint=entrypoint) == ["6"]


def test_a_program_that_is_not_python_gets_it_too(run):
    assert run("printenv", "OMP_NUM_THREADS") == ["6"]
    assert run("python", "-c", "import os; os.system('printenv OMP_NUM_THREADS')") == ["6"]


@pytest.mark.parametrize("passed", ["None", "dict(os.environ)"])
@pytest.mark.parametrize(
    ("launcher", "env", "threads"),
    [
        (CHOOSES, {}, "2"),
        (CHOOSES, {"OMP_NUM_THREADS": "5"}, "5"),
        (CHOOSES, {"OMP_NUM_THREADS": "6"}, "6"),
        (CHOOSES, {"VBUILD_WORKERS": "2"}, "3"),
        ("import os; os.environ['LOCAL_WORLD_SIZE'] = '2'", {}, "3"),
        ("pass", {}, "6"),
        ("import vbuild_governor; vbuild_governor.single_thread()", {}, "1"),
    ],
)
def test_a_workers_pool(launcher, env, threads, passed, run):
    assert run("python", "-c", f"{launcher}\n{WORKER % passed}", **env) == [threads]


def test_a_shell_script_may_choose_or_start_a_launcher(run):
    assert run("sh", "-c", 'OMP_NUM_THREADS=4 python -c "$0"', POOL) == ["4"]
    assert run("sh", "-c", 'python -c "$0"; true', f"{CHOOSES}\n{WORKER % None}") == ["2"]


def test_the_switch_turns_both_parts_off(run):
    program = "import os; os.system('echo ${OMP_NUM_THREADS-unset}')"
    assert run("python", "-c", program, VBUILD_GOVERNOR="0") == ["unset"]


def test_a_bad_number_of_workers_is_reported_once(run):
    warning = "vbuild-governor: VBUILD_WORKERS=two is not a count, and is ignored\n"
    assert run("python", "-c", POOL, warning=warning, VBUILD_WORKERS="two") == ["6"]
