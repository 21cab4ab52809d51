import gc
import json
import os
import re
import shutil
import signal
import sys
from types import SimpleNamespace

import pytest

from tests.support import projects
from tests.support.environments import Venv
from tests.support.replaying import Bench
from vbuild import cli
from vbuild.common.sources import Pin
from vbuild.container.observe.observer import build_observer


@pytest.fixture(scope="session", autouse=True)
def rare_garbage_collection():
    """Each test is a short command, but together they keep a heap that is slow to search."""
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture(autouse=True)
def no_machine_settings(monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    for name in list(os.environ):
        if re.fullmatch("(PIP|UV).*_INDEX(_URL)?", name):
            monkeypatch.delenv(name)
        if name.startswith("VBUILD_") and name != "VBUILD_LOCK_DIR":
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def no_registry(monkeypatch):
    """`init` would ask Docker Hub for digests, on a machine that has Docker."""
    monkeypatch.setattr("vbuild.commands.init.look_up", lambda *_: ({}, {}))


@pytest.fixture
def any_source(monkeypatch):
    """For the manual's examples, whose sources are on the internet: each is an empty package."""

    def fetch(spec, locked, scratch, network):
        name = spec.name or spec.url.rpartition("/")[2].partition(".")[0]
        made = projects.Project(scratch / "tree")
        made.write({"pyproject.toml": f"[project]\nname = '{name}'\n", "kernel.cu": ""})
        return Pin(f"sha256:{name}", "1.0"), made.root

    monkeypatch.setattr("vbuild.core.jobs.fetching.fetch", fetch)
    monkeypatch.setattr("vbuild.core.project.fetched.apply_patches", lambda *_: None)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A package in the current folder, with the least manifest."""
    least = {"format": 1, "python": ["3.12"], "cuda": {"12.9": {}}, "cpu": {}}
    made = projects.setuptools(tmp_path / "project", least)
    monkeypatch.chdir(made.root)
    return made


@pytest.fixture
def vbuild(monkeypatch, capsys):
    """The whole command, in this process."""

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["vbuild", *map(str, arguments)])
        handlers = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM)}
        with pytest.raises(SystemExit) as end:
            cli.main()
        for number, handler in handlers.items():
            signal.signal(number, handler)
        out, err = capsys.readouterr()
        assert end.value.code == code, err
        assert "Traceback" not in err and "fault in vbuild" not in err
        return SimpleNamespace(
            out=out, err=err, json="--json" in arguments and out and json.loads(out)
        )

    return run


@pytest.fixture(scope="session")
def observer_programs(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    folder = tmp_path_factory.mktemp("observer")
    build_observer("cc", folder)
    return folder


@pytest.fixture
def bench(observer_programs, tmp_path):
    """A place for builds under the real observer, with three sources."""
    made = Bench(tmp_path, observer_programs)
    made.sources = {"a": "a", "b": "b", "folder/c": "c"}
    return made


@pytest.fixture
def venv(tmp_path, monkeypatch):
    """The active environment for `vbuild install`, on a machine without Docker or a GPU."""
    made = Venv(tmp_path / "venv")
    monkeypatch.setenv("VIRTUAL_ENV", str(made.root))
    monkeypatch.setenv("DOCKER_HOST", "unix:///nowhere")
    monkeypatch.setattr("vbuild.commands.testing.gpus._from_library", lambda _: None)
    return made
