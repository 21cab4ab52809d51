"""`vbuild install` without Docker: its choice, and packages of Python alone."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

from tests.support import pypi
from tests.support.environments import PYTHON, contents, put_torch, with_gpus
from vbuild.commands.install.requests import Wanted, read_wanted
from vbuild.common.loading import load_in_forks
from vbuild.core.host.locks import Locks

L4, B200 = "NVIDIA L4, {}, 8.9", "NVIDIA B200, 580.65.06, 10.0"
NEW, OLD = L4.format("580.65.06"), L4.format("560.35.03")
TAG = PYTHON.replace(".", "")


@pytest.fixture
def choice(project, venv, vbuild, monkeypatch, tmp_path):
    """Run dry on a CUDA project. Without settings, it has no manifest."""

    def run(*flags, gpus=(), torch=None, code=0, settings=None):
        monkeypatch.setenv("PATH", with_gpus(tmp_path / "bin", *gpus)["PATH"])
        project.write({"csrc/kernel.cu": "", "versions.json": json.dumps(settings)})
        if torch:
            put_torch(venv, *torch)
            project.pyproject(["setuptools", "torch"], "setuptools.build_meta")
        before = contents(project.root)
        said = vbuild("install", ".", "--dry-run", *flags, code=code).err
        assert contents(project.root) == before
        return " ".join(said.split())

    return run


@pytest.mark.parametrize(
    ("flags", "gpus", "torch", "builds"),
    [
        ([], [NEW], None, "CUDA 13.0, for 8.9"),
        ([], [OLD], None, "CUDA 12.6, for 8.9"),
        ([], [L4.format("535.1")], None, "CUDA 12.4, for 8.9"),
        ([], ["Tesla V100, 580.65.06, 7.0"], None, "CUDA 12.9, for 7.0"),
        ([], [NEW, B200], None, "CUDA 13.0, for 8.9 10.0"),
        ([], [NEW], ("2.9.1+cu128", "12.8"), "CUDA 12.8, for 8.9"),
        ([], [NEW], ("2.9.1+cpu", None), "without CUDA"),
        (["--gpu-archs=8.0 9.0"], [], None, "CUDA 13.0, for 8.0 9.0"),
        (["--cuda=12.9"], [NEW], ("2.9.1", "12.8"), "CUDA 12.9, for 8.9"),
        (["--cpu"], [NEW], None, "without CUDA"),
        (["--builder-image=own:1"], [NEW], ("2.4.1", "12.1"), "own:1 builds CUDA 12.1"),
    ],
)
def test_the_choice_follows_torch_the_driver_and_the_flags(flags, gpus, torch, builds, choice):
    assert builds in choice(*flags, gpus=gpus, torch=torch)


@pytest.mark.parametrize(
    ("flags", "gpus", "torch", "cause"),
    [
        ([], [], None, "--gpu-archs"),
        ([], [NEW], ("2.10.0a0+145a3a7.nv25.10", "13.0"), "someone's own build"),
        ([], [NEW], ("2.9.1", "12.9", "conda"), "conda's build"),
        ([], [NEW], ("2.4.1", "12.1"), "--builder-image"),
        ([], [B200], ("2.9.1", "12.6"), "CUDA 12.6 cannot compile for 10.0"),
        ([], [OLD], ("2.14.1", "13.0"), "is too old for CUDA 13.0"),
        (["--cuda=13.0"], [NEW], ("2.9.1", "12.8"), "cannot load code of CUDA 13.0"),
        (["--gpu-archs=big"], [], None, "--gpu-archs"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(flags, gpus, torch, cause, choice):
    assert cause in choice(*flags, gpus=gpus, torch=torch, code=2)


MANIFEST = {
    "format": 1,
    "python": [PYTHON],
    "cuda": {"12.8": {"gpu_archs": "8.0"}, "13.0": {"gpu_archs": "8.0 9.0"}},
    "cpu": {},
}


@pytest.mark.parametrize(
    ("gpus", "torch", "more", "chosen"),
    [
        ([NEW], None, {}, f"the target cu130-cp{TAG}-x86_64 of versions.json"),
        ([OLD], None, {}, "the target cu128-"),
        ([], None, {}, "the target cpu-"),
        ([NEW], ("2.9.1", "12.8"), {"torch": ["2.8", "2.9"]}, "the target cu128-torch2.9-"),
        ([NEW], None, {"python": "3.9", "wheel": {"abi": "abi3"}}, "the target cu130-cp39-"),
        ([B200], None, {}, "fits builder pytorch/manylinux2_28-builder:cuda13.0 builds CUDA 13.0"),
        ([NEW], None, {"python": "3.9", "exclude": "cpu"}, "adapted"),
        ([NEW], ("2.10.0", "12.6"), {"torch": ["2.8", "2.9"]}, "builds CUDA 12.6, for 8.9"),
    ],
)
def test_a_manifests_own_target_is_taken_if_it_fits(gpus, torch, more, chosen, choice):
    assert chosen in choice(gpus=gpus, torch=torch, settings=MANIFEST | more)


def test_only_a_virtual_or_conda_environment_is_installed_into(project, vbuild, monkeypatch):
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    assert "no environment" in vbuild("install", ".", code=2).err
    assert "not a Python that runs" in vbuild("install", ".", "--python=/nowhere", code=2).err
    if not os.path.isdir(f"{sys.base_prefix}/conda-meta"):  # noqa: PTH112
        python = f"--python={sys.base_prefix}/bin/python{PYTHON}"
        assert "the system's Python" in vbuild("install", ".", python, code=2).err


def test_sources_are_read_as_pip_reads_them(project):
    assert read_wanted(".[a,b]", editable=True) == Wanted(".", project.root, "[a,b]")
    assert read_wanted("mod", editable=False) == Wanted("mod")
    assert read_wanted("mod[a] == 1.0", editable=False) == Wanted("mod == 1.0", None, "[a]")
    assert read_wanted("m[a] @ git+https://h/m", editable=False).text == "m @ git+https://h/m"


@pytest.fixture
def index(tmp_path):
    www = tmp_path / "www"
    pypi.write_wheel(www, "torch", "3.0", {"torch/__init__.py": ""})
    pypi.write_wheel(
        www,
        "plain",
        "1.0",
        {"plain.py": ""},
        ["torch", "part; extra == 'all'"],
        "Provides-Extra: all\n",
    )
    pypi.write_wheel(www, "part", "1.0", {"part.py": ""})
    pypi.write_wheel(www, "greedy", "1.0", {"greedy.py": ""}, ["torch>=3", "part"])
    with pypi.serve(www) as host:
        yield f"--index-url=http://{host}"


@pytest.mark.parametrize("tool", ["uv", "pip"])
def test_a_pure_package_is_simply_installed_and_torch_stays(tool, venv, index, vbuild, monkeypatch):
    put_torch(venv, "2.9.1+vendor", None)
    if tool == "pip":
        monkeypatch.setattr("vbuild.commands.install.installer.Installer._is_uv", False)
        (venv.site / "pip").symlink_to(pytest.importorskip("pip").__path__[0])
    before = contents(venv.root)
    assert "keep torch 2.9.1+vendor" in vbuild("install", "greedy", index, code=1).err
    assert contents(venv.root) == before
    done = vbuild("install", "plain[All,al]", index)
    assert done.out == "part==1.0\nplain==1.0\n"
    assert re.findall("has no extra.*", done.err) == ['has no extra "al". It has: all.']
    assert (venv.site / "plain-1.0.dist-info/INSTALLER").read_text().strip() == tool
    venv.run("import plain, part, torch.version")


def test_a_library_that_torch_pins_through_another_package_stays(venv, vbuild, tmp_path):
    www, pin = tmp_path / "www", "cublas==1; extra == 'blas'"
    pypi.write_wheel(www, "toolkit", "1", {}, [pin], "Provides-Extra: blas\n")
    pypi.write_wheel(www, "greedy", "1", {}, ["cublas>=2"])
    for version in "12":
        pypi.write_wheel(www, "cublas", version, {})
    with pypi.serve(www) as host:
        vbuild("install", "toolkit[blas]", f"--index-url=http://{host}")
        put_torch(venv, "2.9.1", None)
        with (venv.site / "torch-2.9.1.dist-info/METADATA").open("a") as metadata:
            metadata.write("Requires-Dist: toolkit[blas]==1\n")
        said = vbuild("install", "greedy", f"--index-url=http://{host}", code=1).err
    assert "keep torch 2.9.1" in said and (venv.site / "cublas-1.dist-info").exists()


def test_a_release_for_a_newer_python_is_passed_over(venv, index, vbuild, tmp_path):
    (tmp_path / "www/part/index.html").write_text(
        '<a href="part-1.0-py3-none-any.whl"></a>'
        '<a href="part-2.0.tar.gz" data-requires-python="&gt;=3.99"></a>'
    )
    assert vbuild("install", "part", index).out == "part==1.0\n"


def test_the_environments_pip_conf_counts_unless_uv_has_an_index(
    venv, vbuild, monkeypatch, tmp_path
):
    www, token = tmp_path / "www", "Token1234567890abcdef"
    for folder, version in (("for@pip", "9"), ("uv", "1")):
        pypi.write_wheel(www / folder / "part", "part", version, {})
    monkeypatch.delenv("PIP_CONFIG_FILE")
    monkeypatch.delenv("VIRTUAL_ENV")
    with pypi.serve(www) as host:
        settings = f"[install]\nindex-url = http://{host}/for@pip\nextra-index-url =\n"
        (venv.root / "pip.conf").write_text(settings)
        assert vbuild("install", "part", venv.flag).out == "part==9\n"
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://{host}/uv")
        assert vbuild("install", "part<9", venv.flag).out == "part==1\n"
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://{host}/{token}")
        said = vbuild("install", "nothing", venv.flag, code=1).err
    assert f"{host}/***" in said and token not in said


def test_a_password_in_a_source_is_not_shown(venv, vbuild):
    assert "hunter22" not in vbuild("install", "https://me:hunter22@a.com/a.zip", code=2).err


def test_an_install_says_whom_it_waits_for_and_gives_up_in_time(venv, index, vbuild):
    with Locks.of_command(None, print).install(venv.root):
        said = vbuild("install", "part", index, "--lock-timeout=0.2", code=1).err
    assert f"gave up after 0.2 s of waiting for the install into {venv.root}, held by" in said


def test_ctrl_c_ends_an_import_that_hangs(tmp_path, request):
    # A test run in the background starts with this signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    probe = ["sh", "-c", f"echo $$ >{tmp_path}/pid; sleep 0.1; kill -INT $PPID; exec sleep 600"]
    with pytest.raises(KeyboardInterrupt):
        load_in_forks(probe, [], tmp_path / "loads", os.environ, None)
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


KILLED = """\
import os, shutil, sys
from vbuild.commands.install.change import changing
from vbuild.commands.install.environment import find_environment

def move(old, new, real=shutil.move, steps=iter(range(int(sys.argv[2]) + 1))):
    for step in (lambda: None, lambda: real(old, new)):
        step()
        if next(steps) == int(sys.argv[2]):
            os.killpg(0, 9)

env, shutil.move = find_environment(sys.argv[1]), move
with changing(env) as change:
    site = (stage := change.new_stage()) / env.sites[0].relative_to(env.prefix)
    (site / "part-2.dist-info").mkdir(parents=True)
    (site / "part.py").write_text("new")
    change.remove_replaced(stage)
    change.add(stage)
"""


@pytest.mark.parametrize("step", [2, 7], ids=["before a rename", "after the last"])
def test_a_killed_install_is_taken_back(step, venv):
    (venv.site / "part-1.dist-info").mkdir()
    (venv.site / "part-1.dist-info/RECORD").write_text("part.py,,")
    (venv.site / "part.py").write_text("old")
    before, command = contents(venv.root), [sys.executable, "-c", KILLED, venv.python, str(step)]
    # The output ends only when the process that undoes it has ended too.
    assert subprocess.run(command, capture_output=True, start_new_session=True).returncode == -9
    assert contents(venv.root) == before
