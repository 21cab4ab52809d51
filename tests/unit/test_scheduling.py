"""The order of the jobs, and which wheels reach the output folder. No engine runs here."""

import errno
import itertools
import threading
import time
from dataclasses import fields
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest

from vbuild.core.engine.builder import Builder
from vbuild.core.engine.capacity import Capacity
from vbuild.core.errors import BuildError, EngineError, InputError, TimeLimitError
from vbuild.core.host.claims import live_claims, new_claim, stake
from vbuild.core.host.locks import Locks
from vbuild.core.host.stop import Stop
from vbuild.core.jobs.compile_wait import CompileWait
from vbuild.core.jobs.job import Job
from vbuild.core.jobs.options import Options
from vbuild.core.jobs.projects import open_project
from vbuild.core.jobs.publishing import blockers_of, publish_when_ready
from vbuild.core.jobs.remote_cache.layers import as_warning
from vbuild.core.jobs.rendered.other_packages import in_compile_order, with_wheels
from vbuild.core.jobs.rendered.requests import Requests
from vbuild.core.jobs.rendered.wheel import shared_wheel
from vbuild.core.jobs.run import Run
from vbuild.core.jobs.scheduler import Turn, run_jobs
from vbuild.core.manifest import load_manifest
from vbuild.core.plan import all_targets
from vbuild.core.report.display import Display
from vbuild.core.report.results import TargetResult
from vbuild.core.report.rows import Row

PYTHONS = ["3.11", "3.12", "3.13"]
PATTERNS = list(itertools.product([True, False], repeat=3))


@pytest.fixture
def jobs(project, tmp_path):
    def make(manifest=None, **given):
        project.configure(**{"python": PYTHONS, "cuda": {}, **(manifest or {})})
        loaded = load_manifest()
        options = {field.name: () for field in fields(Options)}
        options.update(max_builds=8, lock_timeout=None, out_dir=None, **given)
        run = Run(loaded, open_project(loaded), all_targets(loaded), Options(**options), print)
        run.work = tmp_path
        builder = Builder("here", "docker", [], ["linux/amd64"], Capacity(), "here", {})
        rows = [Row(TargetResult(target.name)) for target in run.targets]
        display, requests = Display(rows), Requests(run, [])
        return [
            Job(requests, t, builder, row, display)
            for t, row in zip(run.targets, rows, strict=True)
        ]

    return make


def run_each(jobs, build):
    def work(job):
        with job.locked():
            build(job)

    run_jobs(jobs, lambda group: [Turn(job, work) for job in group])


def statuses(jobs):
    return [job.result.status for job in jobs]


def test_families_run_side_by_side_and_their_pythons_in_turn(jobs):
    both, order = threading.Barrier(2, timeout=10), []

    def build(job):
        both.wait()
        order.append((job.target.family, job.target.python))
        assert {other.target.family for other in job.group} == {job.target.family}

    run_each(made := jobs({"cuda": {"12.9": {}}}), build)
    for name in ("cpu-x86_64", "cu129-x86_64"):
        assert [python for family, python in order if family == name] == PYTHONS
    assert statuses(made) == ["ok"] * 6 and not live_claims()


@pytest.mark.parametrize(
    ("keep_going", "expected"),
    [(False, ["ok", "failed", "skipped"]), (True, ["ok", "failed", "ok"])],
)
def test_a_failure_stops_the_rest_unless_it_is_to_keep_going(keep_going, expected, jobs):
    def build(job):
        if job.target.python == "3.12":
            raise BuildError("no")

    run_each(made := jobs(keep_going=keep_going), build)
    assert statuses(made) == expected and made[1].result.error.message == "no"


def test_a_failure_stops_a_running_job_of_another_family(jobs):
    running = threading.Event()

    def build(job):
        if job.target.variant.cuda:
            running.wait(10)
            raise BuildError("no")
        running.set()
        for _ in range(1000):
            job.run.stop.check()
            threading.Event().wait(0.01)

    run_each(made := jobs({"cuda": {"12.9": {}}, "python": "3.12"}), build)
    assert statuses(made) == ["failed", "skipped"]


def test_a_full_disk_is_a_failure_and_a_fault_in_vbuild_is_raised(jobs):
    def build(job):
        raise OSError(errno.ENOSPC, "full") if job.target.python == "3.11" else KeyError("fault")

    with pytest.raises(KeyError):
        run_each(made := jobs(keep_going=True), build)
    assert "a disk is full" in made[0].result.error.message and not made[2].result.started


# For each kind of project: the tag that each Python builds, and which wheels may be published.
KINDS = {
    "one for each": (
        lambda n: f"cp{n}-cp{n}",
        lambda ok: {f"cp{311 + i}-cp{311 + i}" for i in range(3) if ok[i]},
    ),
    "abi3 of the oldest": (lambda n: "cp311-abi3", lambda ok: {"cp311-abi3"} if all(ok) else set()),
    "any Python": (lambda n: "py3-none", lambda ok: {"py3-none"} if all(ok) else set()),
    # It claims only the Pythons from its builder's on, so all of those must pass.
    "abi3 of its builder": (
        lambda n: f"cp{n}-abi3",
        lambda ok: (
            {f"cp{311 + ok.index(True)}-abi3"} if any(ok) and sorted(ok) == list(ok) else set()
        ),
    ),
}


@pytest.mark.parametrize("passes", PATTERNS, ids=lambda ok: "".join("P" if p else "F" for p in ok))
@pytest.mark.parametrize("kind", KINDS)
def test_what_is_published_for_every_pattern_of_failures(kind, passes, jobs, project):
    tag_of, expected = KINDS[kind]

    def build(job):
        number = job.family.index(job)
        if not (wheel := shared_wheel(job)):
            wheel = job.folder / f"mod-1.0-{tag_of(311 + number)}-manylinux_2_28_x86_64.whl"
            wheel.write_text(job.target.python)
        if not passes[number]:
            raise BuildError("its test failed")
        publish_when_ready(job, wheel)

    run_each(made := jobs(keep_going=True), build)
    published = {"-".join(path.name.split("-")[2:4]) for path in project.root.glob("dist/*")}
    assert published == expected(passes)
    for job, passed in zip(made, passes, strict=True):
        assert job.result.status == (
            ("ok" if job.result.wheels else "skipped") if passed else "failed"
        )
        assert all(path.exists() for path in job.result.wheels)
        assert not passed or bool(job.result.wheels) == bool(published)


def test_only_the_pythons_that_a_tag_claims_can_hold_a_wheel_back(jobs):
    made = jobs({"python": [*PYTHONS, "3.14t"], "cuda": {"12.9": {}}})
    made[1].group = made

    def held_by(tag):
        made[1].checked_wheel = Path(f"mod-1.0-{tag}.whl")
        return [target.name for target in blockers_of(made[1])]

    assert held_by("cp312-cp312-manylinux_2_28_x86_64") == []
    assert held_by("cp312-abi3-manylinux_2_28_x86_64") == ["cu129-cp313-x86_64"]
    assert held_by("py2.py3-none-any") == [f"cu129-cp{n}-x86_64" for n in ("311", "313", "314t")]


def waiting_for_mounts(monkeypatch, said):
    clock = itertools.count(1)
    monkeypatch.setattr("vbuild.core.jobs.compile_wait.time.monotonic", lambda: next(clock))
    wait = CompileWait(Locks("target", 5, Stop(), said.append), "the cache", "builder")
    wait.begin()
    return wait


def test_a_step_that_is_slow_to_start_does_not_wait_and_never_times_out(monkeypatch):
    wait = waiting_for_mounts(monkeypatch, said := [])
    with stake(new_claim("the cache", "other", builder="another builder")):
        for _ in range(100):
            wait.poll()
    assert said == []


def test_a_step_waits_while_another_compile_has_its_mounts(monkeypatch):
    wait = waiting_for_mounts(monkeypatch, said := [])
    with stake(new_claim("the cache", "other", builder="builder")):
        wait.poll()
    wait.poll()
    assert said[0].startswith("the cache, held by process") and said[1] == ""
    with (
        stake(new_claim("the cache", "other", builder="builder")),
        pytest.raises(BuildError, match="gave up"),
    ):
        for _ in range(10):
            wait.poll()
    wait.acquired()
    assert [(held.target, held.waiting) for held in live_claims()] == [("target", False)]
    wait.end()


def test_a_wheel_that_cannot_be_published_fails_its_own_target_alone(jobs):
    def build(job):
        tag = job.target.python_tag
        job.checked_wheel = job.folder / f"mod-1.0-{tag}-{tag}-manylinux_2_28_x86_64.whl"
        job.checked_wheel.touch()
        if job is job.family[0]:
            job.run.writers[job.checked_wheel.name] = ("another", job.checked_wheel)
        publish_when_ready(job, job.checked_wheel)

    run_each(made := jobs(keep_going=True), build)
    assert statuses(made) == ["failed", "ok", "ok"]


def test_a_connection_that_is_lost_during_an_export_is_a_warning():
    job = Mock()
    with as_warning(job, "the layers were not exported"):
        raise EngineError("the connection broke")
    job.warn.assert_called_once_with("the layers were not exported: the connection broke")


def test_the_wait_for_a_compile_slot_never_times_out(monkeypatch):
    wait = waiting_for_mounts(monkeypatch, said := [])
    wait.acquired()
    wait.for_slot(True)
    for _ in range(100):
        wait.poll()
    assert "slot" in said[-1]
    wait.end()


@pytest.mark.parametrize(("limit", "minutes"), [(50, 45), (330, 320)])
def test_a_time_limit_leaves_a_tenth_or_ten_minutes_for_the_export(limit, minutes, jobs):
    deadline = jobs(time_limit=limit)[0].run.compile_deadline
    assert deadline == pytest.approx(time.time() + 60 * minutes, abs=20)


@pytest.fixture
def solve(project, monkeypatch):
    """Returns a function that sets what a job does in place of running BuildKit."""
    builder = Builder("here", "docker", [], ["linux/amd64"], Capacity(), "here", {})
    monkeypatch.setattr("vbuild.core.engine.discovery._remembered", lambda *_: [builder])
    return partial(monkeypatch.setattr, Job, "solve")


@pytest.mark.parametrize(("second", "code"), [(TimeLimitError, 4), (BuildError, 1)])
def test_exit_code_4_is_only_for_a_build_with_no_other_failure(second, code, solve, vbuild):
    def fail(job, *_, **__):
        raise TimeLimitError("late") if job.target.variant.cuda else second("no")

    solve(fail)
    said = vbuild("build", "--all", "--keep-going", "--json", code=code).json
    assert [target["status"] for target in said["targets"]] == ["failed"] * 2


def test_no_source_archive_is_made_unless_every_target_has_passed(solve, vbuild):
    solve(Mock(side_effect=BuildError("no")))
    said = vbuild("build", "--cpu", "--sdist", "--progress=plain", code=1).err
    assert "there is no source archive, because not every target has passed" in said


def test_packages_that_need_each_other_to_compile_are_refused(project, jobs):
    project.write({"lib/pyproject.toml": "[project]\nname = 'part'\n"})
    part = {"package_dir": "lib", "build_requires": [project.name]}
    made = jobs({"python": "3.12", "packages": {"part": part}})
    assert [job.target.package for job in in_compile_order(made[::-1])] == [None, "part"]
    with pytest.raises(InputError, match="form a cycle"):
        in_compile_order(jobs({"python": "3.12", "build_requires": ["part"]}))


def test_a_required_package_that_is_not_built_for_the_variant_is_an_error(project, jobs):
    project.write({"lib/pyproject.toml": "[project]\nname = 'part'\n"})
    part = {"package_dir": "lib", "targets": ["cu129"]}
    made = jobs({"python": "3.12", "cuda": {"12.9": {}}, "packages": {"part": part}})
    (cpu,) = (job for job in made if not job.target.variant.cuda)
    with pytest.raises(BuildError, match="requires part, which has no wheel for cpu-x86_64"):
        cpu.folder.mkdir()
        with_wheels(cpu, Mock(), ["part"])


def test_versioneer_in_a_shallow_clone_without_a_tag_is_refused(
    project, solve, vbuild, tmp_path, monkeypatch
):
    solve(Mock(side_effect=BuildError("it must not get here")))
    project.pyproject(["setuptools", "versioneer"], "setuptools.build_meta")
    project.replace("pyproject.toml", "version = '1.0'", "dynamic = ['version']")
    project.commit().git("tag", "v1.0")
    project.commit().git("clone", "--depth=1", project.root.as_uri(), tmp_path / "shallow")
    monkeypatch.chdir(tmp_path / "shallow")
    assert "git fetch --unshallow" in vbuild("build", "--cpu", code=2).err
