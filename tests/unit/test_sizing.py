import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest

from vbuild.commands.doctor import collection, hashing, observing
from vbuild.common.protocol import limits
from vbuild.common.protocol.budget import GIB, plan_budget, users_variables
from vbuild.container.compile.environment import config_settings
from vbuild.container.runtime import governor
from vbuild.core.engine.builder import Builder
from vbuild.core.engine.capacity import Capacity

V2 = "1 0 0:1 / /cg rw - cgroup2 cgroup2 rw\n"
V1 = "1 0 0:1 {} /cg rw - cgroup cgroup rw,cpu,cpuacct,memory\n"
PERIOD = {"cg/cpu.cfs_period_us": "100000"}


def cgroups(root, mounts, group, files):
    for name, text in {"proc/self/mountinfo": mounts, "proc/self/cgroup": group, **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return limits.Cgroups(root=root)


@pytest.mark.parametrize(
    ("mounts", "group", "files", "cpus"),
    [
        (V2, "0::/a/b", {"cg/a/cpu.max": "300000 100000", "cg/a/b/cpu.max": "800000 100000"}, 3),
        (V2, "0::/", {"cg/cpu.max": "250000 100000"}, 2),
        (V2, "0::/", {"cg/cpu.max": "10000 100000"}, 1),
        (V2, "0::/", {"cg/cpu.max": "max 100000"}, 16),
        (V2, "0::/", {"cg/cpu.max": "9900000 100000"}, 16),
        (V2, "0::/../other", {"cg/cpu.max": "400000 100000"}, 4),
        (V1.format("/"), "3:cpu,cpuacct:/", {**PERIOD, "cg/cpu.cfs_quota_us": "-1"}, 16),
        (V1.format("/docker/x"), "3:cpu:/docker/x", {**PERIOD, "cg/cpu.cfs_quota_us": "500000"}, 5),
        (V1.format("/"), "3:cpu:/not/mounted", {**PERIOD, "cg/cpu.cfs_quota_us": "500000"}, 5),
    ],
)
def test_usable_cpus(mounts, group, files, cpus, tmp_path):
    assert limits.usable_cpus(cgroups(tmp_path, mounts, group, files), 16) == cpus


@pytest.mark.parametrize(
    "files", [{}, {"cg/cpu.max": ""}, {"cg/cpu.max": "a b"}, {"cg/cpu.max": "1 0"}]
)
def test_a_missing_or_garbled_file_is_a_note(files, tmp_path):
    found = cgroups(tmp_path, V2, "0::/", files)
    assert limits.usable_cpus(found, 16) == 16 and len(found.notes) == 1


def test_usable_memory(tmp_path):
    files = {"cg/memory.max": "max", "cg/a/memory.max": "1000", "cg/memory.limit_in_bytes": "500"}
    assert limits.usable_memory(cgroups(tmp_path, V2, "0::/a", files), 2000) == 1000
    assert limits.usable_memory(cgroups(tmp_path, V1.format("/"), "2:memory:/", files), 2000) == 500


def plan(**changes):
    usual = {"cpus": 16, "memory": 64 * GIB, "job_memory_gb": 2, "nvcc_threads": 1}
    return plan_budget(**{**usual, "jobs": None, "user": {}, **changes})


def test_one_budget_from_cpus_memory_and_threads():
    assert plan().own["MAX_JOBS"] == "16" and plan(job_memory_gb=8).own["MAKEFLAGS"] == "-j8"
    assert plan(nvcc_threads=4).own["CMAKE_BUILD_PARALLEL_LEVEL"] == "4"
    assert plan(memory=GIB).processes == 1 and plan(jobs=3).own["CARGO_BUILD_JOBS"] == "3"


def test_the_users_value_wins_and_ours_is_not_taken_for_theirs():
    theirs = plan(user={"MAX_JOBS": "40"})
    assert "MAX_JOBS" not in theirs.own and (theirs.compilers, theirs.fit) == (40, 16)
    ours = limits.marked(plan().own, {})
    assert users_variables(ours) == {}
    assert users_variables({**ours, "MAX_JOBS": "2"}) == {"MAX_JOBS": "2"}


@pytest.mark.parametrize(
    ("env", "cpus", "expected"),
    [
        ({}, 4, "4 - -"),
        ({}, 8, "- - -"),
        ({"VBUILD_WORKERS": "3", "LOCAL_WORLD_SIZE": "8"}, 8, "2 - -"),
        ({"LOCAL_WORLD_SIZE": "16"}, 8, "1 - -"),
        ({"VBUILD_WORKERS": "0"}, 4, "4 - -"),
        ({"OMP_NUM_THREADS": "7"}, 4, "7 - -"),
        ({"MKL_NUM_THREADS": "7"}, 4, "4 7 -"),
        ({"OMP_NUM_THREADS": "7", "VBUILD_AUTO": "OMP_NUM_THREADS=7"}, 4, "4 - -"),
        ({"OMP_NUM_THREADS": "7", "VBUILD_AUTO": "OMP_NUM_THREADS=7"}, 8, "- - -"),
        ({"VBUILD_GOVERNOR": "0"}, 4, "- - -"),
    ],
)
def test_the_governor(env, cpus, expected):
    env = governor.governed(env, cpus, 8)
    assert (
        " ".join(env.get(f"{n}_NUM_THREADS", "-") for n in ("OMP", "MKL", "OPENBLAS")) == expected
    )


@pytest.mark.skipif(not list(Path("/usr/lib").glob("*/libgomp.so.1")), reason="needs libgomp")
@pytest.mark.parametrize(("mark", "expected"), [("OMP_NUM_THREADS=3", "True 1"), ("", "False 3")])
def test_the_serving_call_shrinks_a_loaded_pool_unless_the_user_chose(mark, expected):
    program = (
        "import ctypes; omp = ctypes.CDLL('libgomp.so.1')\n"
        "from vbuild.container.runtime import governor\n"
        "print(governor.single_thread(), omp.omp_get_max_threads())"
    )
    env = {**os.environ, "OMP_NUM_THREADS": "3", "VBUILD_AUTO": mark}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert done.stdout == f"{expected}\n" and ("your own choice" in done.stderr) == (not mark)


def test_doctor_says_where_nothing_can_be_replayed(tmp_path, monkeypatch):
    monkeypatch.setattr("vbuild.commands.doctor._YAMA", yama := tmp_path / "ptrace_scope")
    both = ["linux/amd64", "linux/arm64"]
    here = Builder("here", "docker", [], both, Capacity(), "", {}, data_folder="/var/lib/docker")

    def said(*builders):
        return [finding.message.partition(",")[0] for finding in observing(builders, both)]

    arm = replace(here, platforms=["linux/arm64"], data_folder=None)
    assert said(here) == ["linux/arm64 is emulated"] and not said(here, arm)
    assert said(replace(here, runtime="runsc"), arm) == ["here runs its containers in gVisor"]
    yama.write_text("2\n")
    assert said(here, arm) == ["this machine forbids ptrace"]


def test_doctor_warns_of_the_buildkits_that_hash_the_whole_image():
    versions = ["v0.12.5", "v0.13.0", "v0.15.1", "v0.15.2", "v0.25.0", "v0.0.0+unknown"]
    assert [version for version in versions if list(hashing(version))] == ["v0.13.0", "v0.15.1"]


def test_doctor_warns_of_a_policy_that_drops_caches():
    idle = {"filters": "type==source.local,type==exec.cachemount", "keep duration": "48h0m0s"}
    assert "idle for 48 h" in collection([{**idle, "max used space": "488.3MiB"}]).message
    assert "only 20.0 GiB" in collection([{"all": "true", "keep bytes": "20GiB"}]).message
    assert collection([{"keep duration": "1440h0m0s"}, {"max used space": "200GiB"}]).status == "ok"


def test_meson_gets_the_job_count_and_a_projects_own_comes_after_it():
    settings = Mock(backend="mesonpy", config_settings={"compile-args": ["-j1"]})
    assert config_settings(settings, Path("/work"), 6)["compile-args"] == ["-j6", "-j1"]


def test_the_governor_lists_the_values_that_it_has_set():
    env = governor.governed({"MKL_NUM_THREADS": "7"}, 4, 8)
    assert "OMP_NUM_THREADS=4" in env["VBUILD_AUTO"] and "MKL" not in env["VBUILD_AUTO"]


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a compiler")
@pytest.mark.parametrize(
    ("library", "setter"),
    [("libmkl_rt.so", "MKL_Set_Num_Threads"), ("libopenblas.so", "openblas_set_num_threads")],
)
def test_the_serving_call_shrinks_the_pools_of_blas_libraries(library, setter, tmp_path):
    source = f"int count = 8; void {setter}(int n) {{ count = n; }}"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / library]
    subprocess.run(command, input=source.encode(), check=True)
    program = (
        f"import ctypes; blas = ctypes.CDLL('{tmp_path / library}')\n"
        "from vbuild.container.runtime import governor\n"
        "governor.single_thread(); print(ctypes.c_int.in_dll(blas, 'count').value)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], env={}) == b"1\n"
