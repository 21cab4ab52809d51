"""Failures and versions that a working engine cannot be made to show."""

import base64
import json
import tracemalloc
from contextlib import nullcontext

import pytest

from vbuild.build.scheduling.builders import assign_builders
from vbuild.engine.builder import Builder, find_builders, gc_rules
from vbuild.engine.capacity import Capacity, count_cpuset, limit_by_pod
from vbuild.engine.events import EventReader, Step
from vbuild.engine.failures import SolveError, explain
from vbuild.engine.solve import Request, solve
from vbuild.errors import EngineError
from vbuild.manifest import load_manifest
from vbuild.plan import all_targets


def fake_docker(folder, monkeypatch, body):
    (folder / "docker").write_text(f"#!/bin/sh\n{body}\n")
    (folder / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:/usr/bin:/bin")


@pytest.mark.parametrize("command", ["build", "doctor", "pin"])
def test_no_docker(command, project, vbuild, monkeypatch):
    monkeypatch.setenv("PATH", str(project.root))
    done = vbuild(command, code=3)
    assert "Install Docker Engine" in done.err + done.out


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("echo unknown command >&2; exit 1", "buildx plugin is not installed"),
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
    monkeypatch.setattr("vbuild.engine.client.find_docker", lambda: ["docker"])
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


def test_limits_of_containers_and_pods():
    limit_by_pod(capacity := Capacity(), 'limits.cpu="2500m" limits.memory="8Gi"')
    assert (capacity.cpus, capacity.memory, count_cpuset("0-3,8")) == (2, 8 * 2**30, 5)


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
        ("failed to solve: ref layer-1 locked: unavailable", 9, 4, False),
        ("context canceled: process did not complete successfully: exit code: 1", 1, 1, False),
        ("failed to resolve source metadata for x", 1, 1, False),
    ],
)
def test_only_a_transient_error_is_tried_again(error, failures, runs, succeeds, tmp_path):
    script = f"echo >>{tmp_path}/runs; [ $(wc -l <{tmp_path}/runs) -gt {failures} ] && exit 0\n"
    docker = ["sh", "-c", f"{script}echo 'ERROR: {error}' >&2; exit 1"]
    builder = Builder("here", "docker", docker, [], Capacity(), "here", {})
    with nullcontext() if succeeds else pytest.raises(SolveError, match=error[-12:]):
        solve(builder, Request(tmp_path, tmp_path, "linux/amd64"), Lines())
    assert (tmp_path / "runs").read_text().count("\n") == runs


def test_of_several_failed_steps_the_one_that_docker_names_is_the_cause():
    stopped = Step("torch", "RUN uv", error="process uv was stopped")
    failed = Step("base", "RUN dnf", error="process dnf failed: exit code: 1")
    error = explain(None, [stopped, failed], [f"ERROR: failed to solve: {failed.error}"])
    assert error.step is failed and error.command_failed


ANSWERS = """\
case "$*" in
    "buildx version") echo github.com/docker/buildx v0.30.0 abc ;;
    "buildx inspect"*)
        printf 'Name: pods\\nNodes:\\nDriver Options: limits.cpu="3"\\nError: no pod\\n'
        printf 'GC Policy rule#0:\\n All:  false\\n Keep Duration: 48h0m0s\\n'
        printf 'GC Policy rule#1:\\n All: true\\n' ;;
    "buildx ls"*)
        echo '{"Name": "pods", "Driver": "DRIVER", "Nodes": [{"Name": "n", "Status": "STATUS",' \\
            '"Endpoint": "desktop", "Version": "v0.25.0", "Platforms": ["linux/arm64"]}]}' ;;
    "context inspect"*) echo '[{"Name": "desktop", "Metadata": {"otel": {"a": "b"}}}]' ;;
    *"system info"*) echo '{"ID": "abc", "NCPU": 6, "ServerVersion": "29.0.0"}' ;;
esac"""


def probe(tmp_path, monkeypatch, driver, status="running"):
    fake_docker(tmp_path, monkeypatch, ANSWERS.replace("DRIVER", driver).replace("STATUS", status))
    (builder,) = find_builders([], fresh=True)
    return builder


def test_what_the_library_leaves_out_of_an_inspection_is_read_too(tmp_path, monkeypatch):
    builder = probe(tmp_path, monkeypatch, "kubernetes")
    assert (builder.capacity.cpus, builder.platforms) == (3, ["linux/arm64"])
    assert gc_rules(builder) == [{"all": "false", "keep duration": "48h0m0s"}, {"all": "true"}]
    with pytest.raises(EngineError, match="no pod"):
        probe(tmp_path, monkeypatch, "kubernetes", "error")


def test_a_context_that_the_library_cannot_read_does_not_stop_a_build(tmp_path, monkeypatch):
    builder = probe(tmp_path, monkeypatch, "docker")
    assert (builder.identity, builder.capacity.cpus) == ("abc", 6)
    assert "cannot be read" in builder.capacity.notes[0]
