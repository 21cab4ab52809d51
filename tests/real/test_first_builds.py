"""Projects as their makers wrote them, built with no edit."""

import json
import socket

import pytest

from tests import rig
from tests.support import habits, projects, pypi
from tests.support.running import build, member, start, vbuild


@pytest.mark.parametrize(
    ("habit", "flags", "device_code"),
    [
        pytest.param(
            "asks-torch",
            ["--gpu-archs=8.0 9.0", "--torch=2.13.0"],
            "sm_80 sm_90",
            marks=pytest.mark.slow,
        ),
        pytest.param("downloads-a-release", [], "sm_50 sm_80 sm_90", marks=pytest.mark.slow),
        pytest.param("asks-the-driver", ["--gpu-archs=8.9"], "sm_89", marks=pytest.mark.slow),
        ("splits-on-semicolons", [], "sm_80 sm_90"),
        pytest.param("fixed-gpus", [], "sm_86", marks=pytest.mark.slow),
        pytest.param("cmake-option", ["--gpu-archs=8.0"], "sm_80", marks=pytest.mark.slow),
    ],
)
def test_each_habit_builds_by_init_and_build_alone(habit, flags, device_code, tmp_path):
    project = habits.make(habit, tmp_path / "project")
    vbuild(project, "init", "--cuda=12.9", *flags)
    pypi.write_wheel(tmp_path, "torch", "2.13.0", habits.STANDIN_TORCH)
    with pypi.serve(tmp_path) as host:
        done = build(project, env={"VBUILD_TORCH_INDEX_URL": f"http://{host}"})
    (verdict,) = json.loads(vbuild(project, "audit", "--json", done.wheel).out)["wheels"]
    assert verdict["device_code"] == device_code.split() and "nvcc compiles" not in done.err


def test_the_first_nvcc_call_that_ignores_the_gpus_warns_at_once(tmp_path):
    project = habits.make("fixed-gpus", tmp_path).write(
        {"versions.json": json.dumps(projects.CUDA)}
    )
    project.replace("setup.py", "check=True)", "check=True)\n    import time; time.sleep(600)")
    running = start(project.configure(env={"MOD_WITH_CUDA": "1"}), "build")
    running.await_line("nvcc compiles csrc/kernel.cu for sm_86, and not for 8.0")
    running.child.terminate()
    running.finish(143)


@pytest.mark.slow
def test_torchs_companions_match_it_and_come_from_its_index(tmp_path):
    for name in ("torch", "other"):
        (tmp_path / name).mkdir()
    pypi.write_wheel(tmp_path / "torch", "torch", "2.9.1+cpu", habits.STANDIN_TORCH)
    for folder, label in (("torch", "+cpu"), ("other", "")):
        for version, torch in (("0.24.1", "2.9.1"), ("0.25.0", "2.10.0")):
            pypi.write_wheel(
                tmp_path / folder, "torchvision", version + label, {}, [f"torch=={torch}"]
            )
        for name in ("torchaudio", "torchcodec", "xformers"):
            pypi.write_wheel(tmp_path / folder, name, f"1.0{label}", {})
    companions = ["torchvision", "torchaudio", "torchcodec", "xformers"]
    for version, torch in (("1.0", "2.9.1"), ("2.0", "2.10.0")):
        pypi.write_wheel(
            tmp_path / "other", "kernels", version, {}, [f"torch=={torch}", *companions]
        )
    project = projects.setuptools(tmp_path / "project").write({"mod/__init__.py": "import torch"})
    project.pyproject(["setuptools", "torch==2.4.0", "torchvision"], "setuptools.build_meta")
    listing = "echo {}: $(uv pip freeze -q | grep -E '^(torch|kernels|xformers)')".format
    with pypi.serve(tmp_path / "torch") as torch, pypi.serve(tmp_path / "other") as other:
        project.configure(
            wheel={"pin_torch": False},
            torch="2.9.1",
            extra_index_urls=[f"http://{other}"],
            before_build=listing("build"),
            test={"requires": ["kernels"], "command": listing("test")},
        )
        env = {"VBUILD_TORCH_INDEX_URL": f"http://{torch}"}
        said = build(project, env=env).err
        unpinned = build(
            project.checkout(tmp_path / "unpinned").configure(wheel={}), env=env, code=1
        )
        project.write({"mod/later.py": "import six"})
        project.configure(test={"requires": ["six"], "import": ["*", "mod.later"]})
        assert "[libraries] mod.later loads here only" in build(project, env=env, code=1).err
    assert "build: torch==2.9.1+cpu torchvision==0.24.1+cpu\n" in said
    assert (
        "test: kernels==1.0 torch==2.9.1+cpu torchaudio==1.0+cpu torchcodec==1.0+cpu "
        "torchvision==0.24.1+cpu xformers==1.0+cpu\n"
    ) in said
    assert "[torch-pin] mod._core imports torch, but the wheel does not require" in unpinned.err


@pytest.mark.slow
def test_a_companion_that_only_pypi_has_for_another_cuda_is_an_error(tmp_path):
    for name in ("torch", "other"):
        (tmp_path / name).mkdir()
    pypi.write_wheel(tmp_path / "torch", "torch", "2.13.0+cu129", habits.STANDIN_TORCH)
    version = {"torchvision/version.py": "__version__ = '0.28.0+cu130'"}
    pypi.write_wheel(tmp_path / "other", "torchvision", "0.28.0", version)
    pypi.write_wheel(tmp_path / "other", "kernels", "1.0", {}, ["torchvision"])
    pypi.write_wheel(tmp_path / "torch", "torchvision", "0.1+cu129", {})
    project = projects.cuda(tmp_path / "project").configure(torch="2.13.0")
    with pypi.serve(tmp_path / "torch") as torch, pypi.serve(tmp_path / "other") as other:
        project.configure(build_requires=["kernels"], extra_index_urls=[f"http://{other}"])
        error = build(project, f"--torch-index-url=http://{torch}", code=1).target["error"]
    assert "torchvision was built for CUDA 13.0, but torch for CUDA 12.9" in error


def version_of(project, **env):
    return build(project, env=env).wheel.name.split("-")[1]


def test_versioneer_gets_the_tags_version(tmp_path):
    project = projects.setuptools(tmp_path)
    settings = "[tool.versioneer]\nVCS = 'git'\nstyle = 'pep440'\ntag_prefix = 'release-'\n"
    settings += "versionfile_source = 'mod/_version.py'\nversionfile_build = 'mod/_version.py'\n"
    project.pyproject(["setuptools", "versioneer[toml]"], "setuptools.build_meta", settings)
    project.replace("pyproject.toml", "version = '1.0'", "dynamic = ['version']")
    project.replace(
        "setup.py", "setup(", "import versioneer\nsetup(version=versioneer.get_version(), "
    )
    project.commit().git("tag", "-am", "A release", "release-2.5.0")
    assert version_of(project) == "2.5.0+cpu"
    commit = project.commit().set_value(2).git("rev-parse", "--short", "HEAD").strip()
    assert version_of(project) == f"2.5.0+1.g{commit}.dirty.cpu"
    assert version_of(project, VBUILD_VERSION="3.0") == "3.0+cpu"


@pytest.mark.slow
def test_git_describe_in_setup_py_gets_the_tags_version(tmp_path):
    ask = "import subprocess\ntag = subprocess.getoutput('git describe --tags')\n"
    ask += "setup(version=tag[1:], "
    project = projects.setuptools(tmp_path).replace("setup.py", "setup(", ask)
    project.replace("pyproject.toml", "version = '1.0'", "dynamic = ['version']")
    other = (
        "git init -q /tmp/other && test $(git -C /tmp/other rev-parse --show-toplevel) = /tmp/other"
    )
    project.configure(before_build=other).commit().git("tag", "v1.2")
    assert version_of(project) == "1.2+cpu"
    project.git("tag", "-d", "v1.2")
    project.git("tag", "v1.3")
    assert version_of(project) == "1.3+cpu"


def test_our_version_reaches_this_project_only(tmp_path):
    helper = projects.Project(tmp_path / "helper").write({"helper.py": ""})
    helper.pyproject([], "setuptools.build_meta", "[tool.setuptools_scm]\nfallback_version = '0.3'")
    project = projects.setuptools(tmp_path)
    project.pyproject(["setuptools", "setuptools-scm"], "setuptools.build_meta")
    for own in (helper, project):
        own.replace("pyproject.toml", "version = '1.0'", "dynamic = ['version']")
    # As vLLM does, it asks without giving its name, and builds another project meanwhile.
    ask = "import os, setuptools_scm\nos.system('uv pip install --no-build-isolation ./helper')\n"
    project.replace("setup.py", "setup(", f"{ask}setup(version=setuptools_scm.get_version(), ")
    project.configure(before_build='test "$SETUPTOOLS_SCM_PRETEND_VERSION" = 7.0')
    project.commit().git("tag", "v7.0")
    done = build(project)
    assert "-7.0+cpu-" in done.wheel.name and f"{helper.name}==0.3 " in done.err


@pytest.mark.skipif(not rig.uses_standins(), reason="needs the stand-in's ssh and Rust")
@pytest.mark.slow
def test_ssh_is_installed_and_the_projects_rust_is_used(tmp_path, monkeypatch):
    project = projects.setuptools_rust(tmp_path / "project")
    project.write({"rust-toolchain.toml": "[toolchain]\nchannel = '1.96.0'\n"})
    project.configure(
        before_build="RUSTUP_AUTO_INSTALL=0 rustup toolchain list > mod/seen.py; ssh >> mod/seen.py"
    )
    project.write({".cargo/config.toml": "[build]\nrustflags = ['-C', 'target-cpu=native']\n"})
    # A socket's whole path would be too long.
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind("agent")
        agent.listen()
        done = build(project.configure(wheel={"allow": ["native-cpu"]}), "--ssh=default=../agent")
    seen = member(done.wheel, "seen.py")
    assert "1.96.0" in seen and "1.90.0" not in seen and "stand-in ssh, agent at /" in seen
    assert "was compiled with target-cpu=native" in done.err
