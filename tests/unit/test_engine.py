"""Failures and versions that a working engine cannot be made to show."""

import base64
import json
import os
import re
import socket
import sys
import time
import tracemalloc
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest

from vbuild.commands import doctor
from vbuild.common.protocol.limits import Cgroups, physical_memory
from vbuild.core.engine import images, joining
from vbuild.core.engine.builder import Builder
from vbuild.core.engine.capacity import (
    Capacity,
    count_cpuset,
    limit_by_container,
    limit_by_daemon,
    limit_by_pod,
)
from vbuild.core.engine.discovery import find_builders
from vbuild.core.engine.events import EventReader, Step
from vbuild.core.engine.failures import SolveError, explain
from vbuild.core.engine.solve import Request, solve
from vbuild.core.errors import EngineError
from vbuild.core.jobs.builders import assign_builders
from vbuild.core.manifest import load_manifest
from vbuild.core.plan import all_targets

HERE = Builder("here", "docker", [], [], Capacity(), "here", {})


def fake_docker(folder, monkeypatch, body):
    (folder / "docker").write_text(f"#!/bin/sh\n{body}\n")
    (folder / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:/usr/bin:/bin")


@pytest.mark.parametrize("command", ["build", "doctor"])
def test_no_docker(command, project, vbuild, monkeypatch):
    monkeypatch.setenv("PATH", str(project.root))
    done = vbuild(command, code=3)
    assert "Install Docker Engine" in done.err + done.out


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("echo unknown command >&2; exit 1", "buildx plugin is not installed"),
        ("echo buildah 1.39.3", "has Podman in Docker's place"),
        ("echo github.com/docker/buildx v0.11.2 abc", "buildx v0.11.2 is too old"),
        (
            '[ "$2" = version ] && exec echo buildx v0.30.0\n'
            "echo 'permission denied while trying to connect' >&2; exit 1",
            "Join the docker group",
        ),
    ],
)
def test_a_docker_that_cannot_build(body, message, project, vbuild, monkeypatch, tmp_path):
    fake_docker(tmp_path, monkeypatch, body)
    monkeypatch.setattr("vbuild.core.engine.client.find_docker", lambda: ["docker"])
    assert message in vbuild("build", code=3).err


class Lines(list):
    def on_tick(self):
        pass

    def on_step(self, step):
        pass

    def on_line(self, step, line, *, is_stderr):
        self.append((step.stage, step.instruction, "!" * is_stderr + line))


def log(data, stream=1):
    return {"logs": [{"vertex": "a", "stream": stream, "data": base64.b64encode(data).decode()}]}


VERTEX = {
    "vertexes": [{"digest": "a", "name": "[linux/amd64 build 2/3] RUN --mount=type=ssh  make"}]
}


@pytest.mark.parametrize("indent", [None, 2])
def test_events_are_read_in_any_chunks_and_in_either_layout(indent):
    records = (VERTEX, log(b"one\nt\xc3"), log(b"\xa9 \xff\nend"))
    stream = "".join(json.dumps(record, indent=indent) + "\n" for record in records) + "ERROR: no"
    reader = EventReader(lines := Lines())
    for byte in stream.encode():
        reader.feed(bytes([byte]))
    reader.close()
    assert lines == [("build", "RUN make", text) for text in ("one", "t\u00e9 \ufffd", "end")]
    assert list(reader.text) == ["ERROR: no"]


def test_a_cached_step_stays_cached_when_the_work_on_its_key_is_cancelled():
    reader, done = EventReader(Lines()), {**VERTEX["vertexes"][0], "started": 1, "completed": 1}
    for more in ({"cached": True}, {"error": "failed to compute cache key: context canceled"}):
        reader.feed(json.dumps({"vertexes": [{**done, **more}]}).encode() + b"\n")
    assert (reader.steps["a"].cached, reader.steps["a"].error) == (True, "")


def test_memory_does_not_grow_with_a_log_that_has_no_line_end():
    reader, chunk = EventReader(lines := Lines()), json.dumps(log(b"x" * 30_000)).encode() + b"\n"
    reader.feed(json.dumps(VERTEX).encode() + b"\n")
    tracemalloc.start()
    for _ in range(500):
        reader.feed(chunk)
        lines.clear()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


def test_limits_of_containers_and_pods(tmp_path, monkeypatch):
    limit_by_pod(capacity := Capacity(), 'limits.cpu="2500m" limits.memory="8Gi"')
    assert (capacity.cpus, capacity.memory, count_cpuset("0-3,8")) == (2, 8 * 2**30, 5)
    fake_docker(
        tmp_path, monkeypatch, """echo '[{"HostConfig": {"NanoCpus": 3e9, "Memory": 99}}]'"""
    )
    limit_by_container(capacity := Capacity(), [str(tmp_path / "docker")], "buildkit")
    assert (capacity.cpus, capacity.memory) == (3, 99)


def test_each_architecture_goes_to_its_own_builder(project):
    project.configure(cpu_archs=["x86_64", "aarch64"], cuda={})
    targets, warnings = all_targets(load_manifest()), []
    here, arm = (
        Builder(name, "docker", [], platforms, Capacity(), name, {})
        for name, platforms in (("here", ["linux/amd64", "linux/arm64"]), ("arm", ["linux/arm64"]))
    )

    def names(*builders, named=False):
        return [
            b.name for _, b in assign_builders(targets, builders, named=named, warn=warnings.append)
        ]

    assert (names(here, arm), names(here), warnings) == (["here", "arm"], ["here"], [])
    assert names(here, named=True) == ["here", "here"] and "emulated" in warnings[0]
    with pytest.raises(EngineError, match="no builder for x86_64"):
        names(arm, named=True)
    emulating = Builder("mac", "docker", [], ["linux/arm64", "linux/amd64"], Capacity(), "mac", {})
    only_x86 = [target for target in targets if target.arch == "x86_64"]
    assert assign_builders(only_x86, [emulating], named=False, warn=warnings.append)
    assert "x86_64 is emulated" in warnings[-1]


def test_the_two_streams_of_a_step_keep_their_lines_apart():
    reader = EventReader(lines := Lines())
    for record in (VERTEX, log(b"no end"), log(b"an ev", 2), log(b" yet\n"), log(b"ent\n", 2)):
        reader.feed(json.dumps(record).encode() + b"\n")
    assert [line for _, _, line in lines] == ["no end yet", "!an event"]


@pytest.mark.parametrize(
    ("error", "failures", "runs", "succeeds"),
    [
        ("failed to solve: no active session for abc", 2, 3, True),
        ("failed to solve: not found", 1, 2, True),
        ("failed to solve: DeadlineExceeded: context deadline exceeded", 1, 2, True),
        ("failed to solve: ref layer-1 locked: unavailable", 9, 8, False),
        ("context canceled: process did not complete successfully: exit code: 1", 1, 1, False),
        ("failed to resolve source metadata for x", 1, 1, False),
    ],
)
def test_only_a_transient_error_is_tried_again(
    error, failures, runs, succeeds, tmp_path, monkeypatch
):
    monkeypatch.setattr("vbuild.core.engine.solve._PAUSE_SECONDS", 0)
    script = f"echo >>{tmp_path}/runs; [ $(wc -l <{tmp_path}/runs) -gt {failures} ] && exit 0\n"
    docker = ["sh", "-c", f"{script}echo 'ERROR: {error}' >&2; exit 1"]
    builder = Builder("here", "docker", docker, [], Capacity(), "here", {})
    with nullcontext() if succeeds else pytest.raises(SolveError, match=error[-12:]):
        solve(builder, Request(tmp_path, tmp_path, "linux/amd64"), Lines())
    assert (tmp_path / "runs").read_text().count("\n") == runs


def test_of_several_failed_steps_the_one_that_docker_names_is_the_cause():
    stopped = Step("torch", "RUN uv", error="process uv was stopped")
    failed = Step("base", "RUN dnf", error="process dnf failed: exit code: 1")
    error = explain(HERE, [stopped, failed], [f"ERROR: failed to solve: {failed.error}"])
    assert error.step is failed and error.command_failed


ANSWERS = """\
case "$*" in
    "buildx version") echo github.com/docker/buildx v0.30.0 abc ;;
    "buildx inspect"*) cat "${0%/*}/inspection" ;;
    "context inspect"*) echo '[{"Name": "desktop", "Metadata": {"otel": {"a": "b"}}}]' ;;
    *"system info"*) echo '{"ID": "abc", "NCPU": 6, "Architecture": "aarch64",' \\
        '"OperatingSystem": "Docker Desktop"}' ;;
esac"""
NODE = """\
Name:             {name}
Endpoint:         desktop
Driver Options:   limits.cpu="3"
Status:           running
BuildKit version: v0.25.0
Platforms:        {platforms}
Labels:
 org.mobyproject.buildkit.worker.executor: oci
Devices:
 Name: gpu
GC Policy rule#0:
 All:           false
 Keep Duration: 48h0m0s
GC Policy rule#1:
 All:            true
 Reserved Space: 20GiB
"""
WORKING = NODE.format(name="n", platforms="linux/arm64")
BROKEN = "Name: broken\nEndpoint: far\nError: no pod\n"


def probe(tmp_path, monkeypatch, driver, nodes=(WORKING,)):
    fake_docker(tmp_path, monkeypatch, ANSWERS)
    monkeypatch.setenv("BUILDX_CONFIG", str(tmp_path))
    text = f"Name: pods\nDriver: {driver}\n\nNodes:\n" + "\n".join(nodes)
    (tmp_path / "inspection").write_text(text)
    (builder,) = find_builders([], fresh=True)
    return builder


def test_an_inspection_gives_a_pods_limits_and_its_policy(tmp_path, monkeypatch):
    builder = probe(tmp_path, monkeypatch, "kubernetes")
    assert (builder.capacity.cpus, builder.platforms) == (3, ["linux/arm64"])
    assert builder.gc_rules[0] == {"all": "false", "keep duration": "48h0m0s"}
    with pytest.raises(EngineError, match="the builder pods cannot be reached: no pod"):
        probe(tmp_path, monkeypatch, "kubernetes", [BROKEN])
    with pytest.raises(EngineError, match="Podman"):
        probe(tmp_path, monkeypatch, "podman")


def test_buildx_is_shown_only_the_node_that_is_wanted(tmp_path, monkeypatch):
    (tmp_path / "instances").mkdir()
    (tmp_path / "instances/pods").write_text('{"Nodes": [{"Name": "broken"}, {"Name": "n"}]}')
    builder = probe(tmp_path, monkeypatch, "kubernetes", [BROKEN, WORKING])
    record = Path(builder.docker[1].removeprefix("BUILDX_CONFIG="), "instances/pods")
    assert json.loads(record.read_text()) == {"Nodes": [{"Name": "n"}]}
    assert builder.skipped == ["broken: no pod"]


def test_a_configured_platform_is_not_taken_for_the_native_one(tmp_path, monkeypatch):
    node = NODE.format(name="n", platforms="linux/amd64*, linux/arm64")
    builder = probe(tmp_path, monkeypatch, "docker", [node])
    assert builder.platforms == ["linux/arm64", "linux/amd64"] and builder.has_classic_store


def test_doctor_gives_docker_desktops_limit(tmp_path, monkeypatch, vbuild):
    probe(tmp_path, monkeypatch, "docker")
    monkeypatch.chdir(tmp_path)
    assert "Docker Desktop limits the build cache to 20" in vbuild("doctor").out


def test_a_cgroup_without_a_limit_is_capped_at_the_machines_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(Cgroups, "memory", lambda _: (2**63 - 4096, "/"))
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
        listener.listen()
        limit_by_daemon(capacity := Capacity(), "unix://socket")
    assert capacity.memory == physical_memory()


def test_windows_is_sent_to_wsl(project, vbuild, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert "inside WSL" in vbuild("build", code=3).err


@pytest.mark.parametrize(
    ("error", "hint"),
    [
        ("failed to resolve source metadata for a: 429 Too Many Requests", "rate limit"),
        ("failed to resolve source metadata for a: tls: failed to verify: x509: no", "certs.d"),
        ("failed to push: http: server gave HTTP response to HTTPS client", "insecure-registries"),
        (
            "DeadlineExceeded: failed to resolve source metadata for a: i/o timeout",
            "no answer in time",
        ),
        ("DeadlineExceeded: context deadline exceeded", "timed out on its own work"),
        ("network bridge not found", "Try --network host"),
        ("failed to resolve source metadata for a: not found", "Check the image's name"),
    ],
)
def test_a_failure_gets_the_cure_for_its_cause(error, hint):
    assert hint in explain(HERE, [], [f"ERROR: failed to solve: {error}"]).hint


@pytest.mark.parametrize(
    "error",
    [
        'process "sh -c tls: x" did not complete successfully: exit code: 137',
        'ResourceExhausted: process "sh" did not complete successfully: cannot allocate memory',
    ],
)
def test_either_form_of_a_kill_for_memory_is_the_commands_own_failure(error):
    found = explain(HERE, [Step("build", "RUN make", error=error)], [f"ERROR: {error}"])
    assert found.command_failed and "job_memory_gb" in found.hint


def test_a_context_that_the_library_cannot_read_does_not_stop_a_build(tmp_path, monkeypatch):
    builder = probe(tmp_path, monkeypatch, "docker")
    assert (builder.identity, builder.capacity.cpus) == ("abc", 6)
    assert "could not be parsed" in builder.capacity.notes[0]


def test_a_builder_is_remembered_for_an_hour_or_until_doctor_runs(
    tmp_path, monkeypatch, vbuild, own_state
):
    def cpus_after_a_change_to(count):
        inspection.write_text(re.sub(r'cpu="\d+', f'cpu="{count}', inspection.read_text()))
        return find_builders([])[0].capacity.cpus

    inspection = tmp_path / "inspection"
    probe(tmp_path, monkeypatch, "kubernetes")
    assert cpus_after_a_change_to(5) == 3
    monkeypatch.chdir(tmp_path)
    vbuild("doctor")
    assert cpus_after_a_change_to(7) == 5
    for path in own_state.rglob("*"):
        os.utime(path, (0, time.time() - 3601))
    assert cpus_after_a_change_to(7) == 7


def test_a_buildkit_that_is_too_old_is_refused(tmp_path, monkeypatch):
    assert probe(tmp_path, monkeypatch, "kubernetes", [WORKING.replace("0.25.0", "0.12.0")])
    with pytest.raises(EngineError, match=r"BuildKit v0\.11\.6, which is too old"):
        probe(tmp_path, monkeypatch, "kubernetes", [WORKING.replace("0.25.0", "0.11.6")])


def test_a_shell_needs_a_local_engine(project, tmp_path, monkeypatch, vbuild):
    probe(tmp_path, monkeypatch, "kubernetes", [NODE.format(name="n", platforms="linux/amd64")])
    fake_docker(tmp_path, monkeypatch, "echo 'Cannot connect to the Docker daemon' >&2; exit 1")
    assert "no local engine answers" in vbuild("shell", "--cpu", code=3).err


def test_a_manifest_list_is_pushed_with_the_engines_authorities(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (folder := tmp_path / "docker/certs.d/example.com:5000").mkdir(parents=True)
    (folder / "ca.crt").write_text("an authority")
    assert list(joining._authorities("example.com:5000")) == ["an authority"]
    assert not list(joining._authorities("example.com"))


@pytest.mark.parametrize(("free", "status"), [(49, "warning"), (51, "ok")])
def test_doctor_warns_below_50_gib_of_disk(free, status, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: Mock(free=free * 2**30))
    builder = replace(HERE, data_folder="/var/lib/docker", has_classic_store=True)
    assert doctor._disk(builder).status == status


@pytest.fixture
def disk_finding(tmp_path, monkeypatch):
    """Doctor's finding on a machine whose engine has 90 GiB free, and any other folder 10."""
    monkeypatch.setattr(images, "_CONTAINERD_SOCKET", tmp_path / "containerd.sock")
    monkeypatch.setattr(images, "_CONTAINERD_CONFIG", tmp_path / "config.toml")
    (tmp_path / "containerd.sock").touch()
    monkeypatch.setattr(
        "shutil.disk_usage", lambda path: Mock(free=(90 if path == Path("/big") else 10) * 2**30)
    )

    def find(info, **changes):
        fake_docker(tmp_path, monkeypatch, f"echo '{json.dumps(info)}'")
        return doctor._disk(replace(HERE, docker=["docker"], data_folder="/big", **changes))

    return find


def test_doctor_measures_the_disk_of_the_containerd_store(disk_finding, tmp_path):
    info = {"Containerd": {"Address": str(tmp_path / "containerd.sock")}}
    both = "10.0 GiB free for /var/lib/containerd, and 90.0 GiB free for /big"
    assert disk_finding(info)[:3] == disk_finding({})[:3] == ("warning", "disk", both)
    (tmp_path / "config.toml").write_text('root = "/moved"\n[plugins.other]\nroot = "/other"\n')
    assert disk_finding(info).message.startswith("10.0 GiB free for /moved,")
    (tmp_path / "containerd.sock").unlink()
    assert disk_finding({}).message == "90.0 GiB free for /big"


@pytest.mark.parametrize(
    ("info", "changes"),
    [
        ({"Containerd": {"Address": "/var/run/docker/containerd/containerd.sock"}}, {}),
        ({"SecurityOptions": ["name=rootless"]}, {}),
        ({}, {"has_classic_store": True}),
        ({}, {"driver": "docker-container"}),
    ],
)
def test_doctor_ignores_a_containerd_that_holds_nothing_of_the_builders(
    info, changes, disk_finding
):
    assert disk_finding(info, **changes)[:3] == ("ok", "disk", "90.0 GiB free for /big")


def test_doctor_does_not_take_this_machines_disk_for_docker_desktops(disk_finding):
    assert "virtual machine, and not measured" in disk_finding({}, is_desktop=True).message


def test_untagged_images_are_listed_although_docker_29_hides_them(tmp_path, monkeypatch):
    body = 'echo exports:new; case " $* " in *" --all "*) echo 0123456789ab ;; esac'
    fake_docker(tmp_path, monkeypatch, body)
    assert images.names(["docker"], "label=a=b") == ["exports:new", "0123456789ab"]
