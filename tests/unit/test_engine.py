"""Failures and versions that a working engine cannot be made to show."""

import base64
import json
import tracemalloc

import pytest

from vbuild.build.placement import place
from vbuild.engine.builder import Builder
from vbuild.engine.capacity import Capacity, count_cpuset, limit_by_pod
from vbuild.engine.events import EventReader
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
    def on_step(self, step):
        pass

    def on_line(self, step, line):
        self.append((step.stage, step.instruction, line))


def log(data):
    return {"logs": [{"vertex": "a", "data": base64.b64encode(data).decode()}]}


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
        Builder(name, "docker", [], platforms, Capacity(), name, {}, [])
        for name, platforms in (("here", ["linux/amd64", "linux/arm64"]), ("arm", ["linux/arm64"]))
    )

    def names(*builders, named=False):
        return [b.name for _, b in place(targets, builders, named=named, warn=warnings.append)]

    assert (names(here, arm), names(here), warnings) == (["here", "arm"], ["here"], [])
    assert names(here, named=True) == ["here", "here"] and "emulated" in warnings[0]
    with pytest.raises(EngineError, match="no builder for x86_64"):
        names(arm, named=True)
