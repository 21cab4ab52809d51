"""Builds that end early: by a signal, with the engine, or with the disk."""

import os
import random
import signal
import subprocess
import time
from contextlib import suppress

import pytest

from tests import rig
from tests.support import projects
from tests.support.running import CPU_BUILDER, build, processes, start, until, value_of, vbuild


@pytest.mark.parametrize("kills", [3, pytest.param(20, marks=pytest.mark.slow)])
def test_killed_builds_leave_nothing_and_the_next_is_right(kills, tmp_path, own_state):
    project, moments = projects.cmake(tmp_path), random.Random(kills)
    # Every process of the build then has the project's name on its command line.
    project.replace(
        "CMakeLists.txt", "file(GLOB", f"add_compile_definitions({project.name})\nfile(GLOB"
    )
    build(project)
    began = time.monotonic()
    wheel = build(project.set_value(2)).wheel
    takes, good, stopped = time.monotonic() - began, wheel.read_bytes(), 0
    while stopped < kills:
        number = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)[stopped % 3]
        value = moments.randrange(10**6)
        running = start(project.set_value(value), "build", "--progress=plain")
        began = time.monotonic()
        with suppress(subprocess.TimeoutExpired):
            running.child.wait(moments.uniform(0.3, takes))
            # The first rebuild can be much slower than the rest.
            takes = time.monotonic() - began
        running.child.send_signal(number)
        status = running.child.wait(10)
        assert status in (0, 128 + number, -number) and "Traceback" not in running.err
        until(lambda: not processes(project.name), 10)
        assert vbuild(project, "status").out == ""
        assert list((project / "dist").iterdir()) == [wheel]
        if wheel.read_bytes() == good:
            stopped += 1
        else:
            # The signal came after the wheel was in place.
            assert value_of(wheel) == value
            good = wheel.read_bytes()
    warm = build(project.set_value(7)).target
    assert value_of(warm["wheel"]) == 7 and not list((own_state / "work").iterdir())
    assert warm["sha256"] == build(project, "--no-cache").target["sha256"]


def test_sigkill_ends_a_running_step(tmp_path):
    project = projects.setuptools(tmp_path)
    marker = f"sleep 600.{int(project.name[-6:], 16)}"
    running = start(project.configure(before_build=f"echo HOLDING; {marker}"), "build")
    running.await_line("] HOLDING")
    assert [
        line for line in processes(marker) if line.startswith(marker)
    ] or not rig.uses_standins()
    running.child.kill()
    until(lambda: not processes(marker), 10)


@pytest.mark.skipif(not rig.uses_standins(), reason="needs an engine that may be broken")
@pytest.mark.slow
def test_a_dead_engine_and_a_full_disk_are_named_and_the_next_build_succeeds(tmp_path):
    project = projects.setuptools(tmp_path)
    with rig.private_engine(tmpfs_size="5g") as engine:
        rig.copy_images(engine, CPU_BUILDER)
        running = start(
            project.configure(before_build="echo HOLDING; sleep 600"), "build", env=engine.env
        )
        running.await_line("] HOLDING")
        engine.kill()
        assert "engine stopped during the build" in running.finish(3).err
        assert "cannot be reached" in vbuild(project, "build", env=engine.env, code=3).err
        engine.start()
        free = os.statvfs(engine.data_root)
        filler = engine.data_root / "filler"
        subprocess.run(
            ["fallocate", "-l", str(free.f_bavail * free.f_frsize - 2**25), filler], check=True
        )
        project.configure(before_build="head -c 64M /dev/zero > /tmp/big; rm /tmp/big")
        assert "a disk is full" in vbuild(project, "build", env=engine.env, code=1).err
        project.configure(before_build="head -c 64M /dev/zero > /tmp/big || true")
        said = vbuild(project, "build", env=engine.env, code=1).err
        assert "a disk is full" in said and "vbuild/container" not in said
        assert not (project / "dist").exists()
        filler.unlink()
        assert value_of(build(project, env=engine.env).wheel) == 1
