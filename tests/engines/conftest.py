"""Each test here runs on Docker 28 with either image store, and on a `remote` builder."""

import os
import socket
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from tests import rig
from tests.rig.programs import DOCKER
from tests.rig.state import SOCKETS
from tests.support.projects import RUN
from tests.support.running import CPU_BUILDER, docker, until

KINDS = ("containerd", "classic", "remote")


@dataclass
class Setup:
    kind: str
    engine: rig.Engine
    """The one that builds. Behind a remote builder, vbuild does not know of it."""
    env: dict


@pytest.fixture(scope="session")
def tls_registry(tmp_path_factory):
    """Its certificate is its own. The engines are told to trust it, and nothing else does."""
    folder = tmp_path_factory.mktemp("tls")
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key -out certificate -subj /CN=test"
    subprocess.run(
        ["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"],
        cwd=folder,
        check=True,
        capture_output=True,
    )
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (folder / "config.yml").write_text(
        f"version: 0.1\nstorage: {{filesystem: {{rootdirectory: {folder}}}}}\n"
        f"http: {{addr: '127.0.0.1:{port}', tls: {{certificate: certificate, key: key}}}}\n"
    )
    command = [DOCKER.path / "usr/bin/docker-registry", "serve", "config.yml"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, **quiet) as server, socket.socket() as probe:
        until(lambda: not probe.connect_ex(("127.0.0.1", port)), 20)
        yield f"127.0.0.1:{port}"
        server.kill()


@pytest.fixture(
    scope="session", params=[pytest.param(k, marks=pytest.mark.xdist_group(k)) for k in KINDS]
)
def started(request, tmp_path_factory):
    if not rig.uses_standins():
        pytest.skip("needs the rig")
    kind = request.param
    settings = {
        "features": {"containerd-snapshotter": kind != "classic"},
        "insecure-registries": [request.getfixturevalue("tls_registry")],
    }
    with ExitStack() as stack:
        engine = stack.enter_context(rig.private_engine(newer=True, settings=settings))
        rig.copy_images(engine, CPU_BUILDER, "ubuntu:24.04", "busybox")
        folder = tmp_path_factory.mktemp(kind)
        env = {**engine.env, "BUILDX_CONFIG": str(folder / "buildx")}
        if kind == "remote":
            env["DOCKER_HOST"] = f"unix://{SOCKETS}/no-engine"
            address = stack.enter_context(rig.remote_endpoint(engine))
            create = ["buildx", "create", "--name=far", "--driver=remote", address]
            docker(*create, env=os.environ | env)
            env["BUILDX_BUILDER"] = "far"
        yield Setup(kind, engine, env)


@pytest.fixture(autouse=True)
def setup(started, monkeypatch):
    for name, value in started.env.items():
        monkeypatch.setenv(name, value)
    return started


@pytest.fixture
def registry():
    return f"{os.environ['VBUILD_MIRROR'].partition('/')[0]}/{RUN}-{os.urandom(3).hex()}"
