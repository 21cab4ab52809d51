"""Compiles are admitted by the memory and the time that they took."""

import re

import pytest

from tests import rig
from tests.support import projects
from tests.support.running import CPU_BUILDER, build, value_of, vbuild

GIB = 2**30
needs_limits = pytest.mark.skipif(not rig.can_limit_memory(), reason="needs the rig, and cgroup v1")


def compiles(project):
    return vbuild(project, "report", "--json").target["compiles"]


def lacked_memory(project):
    return [one["source"] for one in compiles(project) if one["outcome"] != "ok"]


def hungry_project(root):
    """The build tool starts the two hungry files together."""
    small = {f"csrc/small{n}.c": f"int small{n};\n" for n in range(20)}
    hungry = {f"csrc/hungry{n}.c": projects.hungry_source(f"h{n}", 2.7) for n in range(2)}
    return projects.cmake(root).write(small | hungry)


@needs_limits
def test_two_hungry_files_fit_under_a_real_limit_and_a_larger_one_says_what_it_needs(tmp_path):
    project = hungry_project(tmp_path)
    with rig.limited_engine(4.25) as engine:
        rig.copy_images(engine, CPU_BUILDER)
        first = build(project, env=engine.env)
        assert value_of(first.wheel) == 1
        assert "ran out of memory" in first.err and "Killed signal" not in first.err
        assert {*lacked_memory(project)} <= {"csrc/hungry0.c", "csrc/hungry1.c"}
        assert "Memory was short" in vbuild(project, "report").out

        second = build(project, "--no-cache", env=engine.env)
        assert second.target["sha256"] == first.target["sha256"] and not lacked_memory(project)
        one, two = (own for own in compiles(project) if "hungry" in own["source"])
        assert 2.3 * GIB < one["peak_bytes"] < 3.2 * GIB
        assert two["start"] >= one["start"] + one["seconds"] - 0.01

        project.write({"csrc/hungry0.c": projects.hungry_source("h0", 5.5)})
        error = build(project, env=engine.env, code=1).target["error"]
    needs = re.search(r"csrc/hungry0.c was killed.* more than the ([\d.]+) GiB", error)
    assert needs and 3 < float(needs[1]) < 4.25 and "builder has 4.0 GiB" in error
    assert set(lacked_memory(project)) == {"csrc/hungry0.c"}


@pytest.mark.slow
@needs_limits
def test_the_figures_travel_to_a_new_machine(tmp_path):
    project, cache = hungry_project(tmp_path / "project"), tmp_path / "cache"
    build(project, f"--cache-to=type=local,dest={cache}")
    project.configure(env={"CFLAGS": "-DEVERY_FILE_CHANGES"})
    with rig.limited_engine(4.25) as engine:
        rig.copy_images(engine, CPU_BUILDER)
        build(project, f"--cache-from=type=local,src={cache}", env=engine.env)
    assert len(compiles(project)) == 24 and not lacked_memory(project)


DIES_WITH_MANY_JOBS = """
if($ENV{MAX_JOBS} GREATER 2)
  message("generator: Killed")
  message(FATAL_ERROR "the generator has failed")
endif()
"""


def test_the_long_file_starts_first_and_the_extra_jobs_for_that_do_no_harm(tmp_path):
    """Other tests take slots too, so the order is checked, and not the time."""
    files = {f"csrc/short{n}.c": projects.slow_source(f"s{n}", 0.2) for n in range(10)}
    files["csrc/zz_long.c"] = projects.slow_source("long", 4)
    project = projects.cmake(tmp_path / "project").write(files)
    env = {"VBUILD_CPUS": "2"}
    first = build(project, env=env)
    assert compiles(project)[-1]["source"] == "csrc/zz_long.c"
    assert build(project, "--no-cache", env=env).target["sha256"] == first.target["sha256"]
    assert "csrc/zz_long.c" in [one["source"] for one in compiles(project)[:2]]
    shell = vbuild(project, "shell", "--", "printenv", "MAX_JOBS", env=env)
    assert shell.out.split()[-1] == "2"

    # With extra jobs, ninja would wait for each of these compiles before it gave up.
    project.write(dict.fromkeys(files, '#include "value.h"\n#error broken\n'))
    assert "#error broken" in build(project, env=env, code=1).target["error"]
    assert len(compiles(project)) < len(files)

    project.write(files).write({"CMakeLists.txt": projects.CMAKE + DIES_WITH_MANY_JOBS})
    assert "memory ran out, so it runs fewer jobs" in build(project, env=env).err
    assert "starting again" not in build(project, "--no-cache", env=env).err
