"""`vbuild test`. nvidia-smi is a script here, and the wheel's device code is made up."""

import os
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from tests.support import pypi
from vbuild.commands.testing.fit import check_fit
from vbuild.commands.testing.gpus import Gpu
from vbuild.common.protocol.gpu import GpuArch
from vbuild.core.errors import EngineError

PYTHON = f"{sys.version_info[0]}.{sys.version_info[1]}"
OWN_PACKAGES = ("--host", f"--python={sys.executable}")


@pytest.fixture
def machine(project, tmp_path, monkeypatch):
    """Give the project a built wheel with PTX for 8.0. Returns what sets nvidia-smi's answer."""
    command = "python -c 'import mod; assert mod.FROM_WHEEL'; test -f README.md"
    project.configure(python=[PYTHON], test={"gpu_command": command, "command": "exit 4"})
    (project / "dist").mkdir()
    files = {"mod/__init__.py": "FROM_WHEEL = True", "mod/kernel.ptx": ".target sm_80\n"}
    for label in ("cu129", "cpu"):
        pypi.write_wheel(project / "dist", project.name, f"1.0+{label}", files)
    monkeypatch.setattr("vbuild.commands.testing.gpus._from_library", lambda driver: None)
    monkeypatch.setenv("PATH", f"{tmp_path}:{Path(sys.executable).parent}:/usr/bin:/bin")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def answer(text, status=0):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{text}'; exit {status}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    answer("NVIDIA H100, 580.65.06, 9.0")
    return answer


@pytest.mark.parametrize("flags", [OWN_PACKAGES, ("--host",)], ids=["own", "fresh"])
def test_the_gpu_command_runs_on_the_installed_wheel(flags, machine, vbuild):
    said = vbuild("test", *flags, "--json").json
    assert (said["gpu"], said["driver"], said["gpu_arch"]) == ("NVIDIA H100", "580.65.06", "9.0")
    assert [(t["status"], "+cu129" in t["wheel"]) for t in said["targets"]] == [("ok", True)]


def test_an_interpreters_own_commands_see_the_wheel_and_it_stays_unchanged(
    machine, project, vbuild
):
    project.write({"tests/test_it.py": "def test_it():\n    from mod import FROM_WHEEL\n"})
    project.configure(test={"gpu_command": "pytest -q -p no:xdist tests"})
    vbuild("test", *OWN_PACKAGES)
    with pytest.raises(ImportError):
        import mod  # noqa: F401


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (("No devices were found", 6), "no GPU to test on: nvidia-smi says: No devices"),
        (("Tesla V100, 470.82.01, 7.0",), "CUDA 12 needs driver 525 or newer, and this is 470"),
        (
            ("Tesla T4, 580.65.06, 7.5",),
            "no code for this GPU: Tesla T4 is 7.5, and it holds compute_80",
        ),
        (("Tesla V100, 470.82.01, 7.0",), "Update to driver 575 or newer"),
        (("NVIDIA H100, 535.1, 9.0",), "PTX of CUDA 12.9.1 takes driver 575 or newer"),
    ],
)
def test_a_machine_that_cannot_run_the_wheel_is_no_pass(answer, message, machine, vbuild):
    machine(*answer)
    assert message in vbuild("test", *OWN_PACKAGES, code=3).err


def test_an_editable_install_is_not_tested_in_the_wheels_place(
    machine, project, vbuild, monkeypatch
):
    finder = f"""import sys, importlib.machinery as machinery
class Editable:
    def find_spec(name, *_): return machinery.PathFinder.find_spec(name, [{str(project.root)!r}])
sys.meta_path.insert(0, Editable)"""
    monkeypatch.setenv("PYTHONPATH", str(project.write({"hook/sitecustomize.py": finder}) / "hook"))
    assert "in the wheel's place" in vbuild("test", *OWN_PACKAGES, code=1).err


def test_an_interpreter_must_have_what_the_test_requires(machine, project, vbuild):
    project.configure(test={"requires": ["pytest", "not-installed>=1"], "gpu_command": "true"})
    assert 'lacks not-installed, of "test' in vbuild("test", *OWN_PACKAGES, code=1).err


def test_the_visible_gpu_is_the_one_that_counts(machine, vbuild, monkeypatch):
    machine("Tesla T4, 580.1, 7.5\nNVIDIA H100, 580.1, 9.0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert vbuild("test", *OWN_PACKAGES, "--json").json["gpu"] == "NVIDIA H100"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "hides them all" in vbuild("test", *OWN_PACKAGES, code=3).err


def test_a_cpu_target_needs_no_gpu_and_a_hang_is_ended(machine, project, vbuild):
    machine("", 9)
    assert "with status 4" in vbuild("test", "--cpu", *OWN_PACKAGES, code=1).err
    project.configure(test={"command": "sleep 60", "timeout_minutes": 0.001})
    assert "ran for over" in vbuild("test", "--cpu", *OWN_PACKAGES, code=1).err
    for wheel in (project / "dist").iterdir():
        wheel.unlink()
    assert "Run `vbuild build cpu-" in vbuild("test", "--cpu", *OWN_PACKAGES, code=2).err


@pytest.mark.parametrize(
    ("code", "gpu", "cuda", "fits"),
    [
        ("8.0", "8.6", None, True),
        ("8.6", "8.0", None, False),
        ("9.0a", "9.0", None, True),
        ("9.0a+PTX", "10.0", (13, 0), False),
        # The library of cuda-compat is newer than the kernel's driver.
        ("8.0+PTX", "9.0", (12, 9), True),
        ("8.0+PTX", "9.0", None, False),
    ],
)
def test_which_code_runs_on_which_gpu(code, gpu, cuda, fits):
    arguments = Gpu("a GPU", GpuArch.parse(gpu), "535.1", cuda), "12.9.1", [GpuArch.parse(code)]
    if fits:
        assert check_fit(*arguments) is None
    else:
        with pytest.raises(EngineError):
            check_fit(*arguments)


def test_the_newest_wheel_is_tested_with_the_plain_command_if_there_is_no_other(
    machine, project, vbuild
):
    project.configure(test={"command": "python -c 'from mod import NEWEST'"})
    for wheel in (project / "dist").iterdir():
        os.utime(wheel, (0, 0))
    files = {"mod/__init__.py": "NEWEST = True", "mod/kernel.ptx": ".target sm_80\n"}
    pypi.write_wheel(project / "dist", project.name, "0.9+cu129", files)
    assert "0.9+cu129" in vbuild("test", *OWN_PACKAGES, "--json").json["targets"][0]["wheel"]


def test_a_failure_does_not_stop_the_other_targets(machine, project, vbuild):
    project.configure(test={"gpu_command": "false", "command": "true"})
    said = vbuild("test", "--all", *OWN_PACKAGES, "--json", code=1).json
    assert [target["status"] for target in said["targets"]] == ["failed", "ok"]
    said = vbuild("test", "--cpu", *OWN_PACKAGES, "--json").json
    assert (said["gpu"], said["gpu_arch"], said["driver"]) == (None, None, None)


def test_a_fresh_environment_has_the_variants_torch(
    machine, project, vbuild, tmp_path, monkeypatch
):
    (index := tmp_path / "index").mkdir()
    for version in ("2.9.1+cpu", "2.10.0+cpu"):
        pypi.write_wheel(index, "torch", version, {"torch/__init__.py": f"print('{version}')"})
    project.configure(torch="2.9", test={"command": "[ $(python -c 'import torch') = 2.9.1+cpu ]"})
    monkeypatch.setenv("VBUILD_TEST_ON_HOST", "1")
    with pypi.serve(index) as host:
        done = vbuild("test", "--cpu", f"--torch-index-url=http://{host}", "--json")
    assert done.json["targets"][0]["status"] == "ok"


HOOK_FAILED = "error running prestart hook #0: exit status 1, stderr: Auto-detected mode as legacy"


@pytest.fixture
def refused(machine, vbuild, tmp_path, monkeypatch):
    """What `vbuild test` says on a GeForce with driver 570, if `docker run` fails like this."""
    machine("NVIDIA GeForce RTX 4090, 570.86, 8.9")
    monkeypatch.setattr("vbuild.commands.testing.runner.check_fit", lambda *_: None)
    docker = ["sh", "-c", f"cat {tmp_path}/error >&2; exit 125"]
    monkeypatch.setattr(
        "vbuild.commands.testing.in_container.throwaway_image",
        lambda *_: nullcontext((docker, "image")),
    )

    def run(error):
        (tmp_path / "error").write_text(
            f"docker: Error response from daemon: {error}\n\n"
            "Run 'docker run --help' for more information\n"
        )
        said = vbuild("test", code=3).err
        assert "run --help" not in said
        return said

    return run


@pytest.mark.parametrize(
    ("condition", "cure"),
    [
        ("cuda>=12.9", "Update to driver 575 or newer"),
        ("cuda>=13.4", "Update to driver 615 or newer"),
        ("brand=tesla", "Update to a driver that NVIDIA_REQUIRE_CUDA allows"),
    ],
)
def test_an_image_that_refuses_the_driver_is_named_as_the_cause(condition, cure, refused):
    reason = f"nvidia-container-cli: requirement error: unsatisfied condition: {condition}, please"
    said = refused(f"{HOOK_FAILED}\n{reason}")
    assert f"RTX 4090 with driver 570.86, here or for your users: it requires {condition}\n" in said
    assert reason in said and cure in said and "Toolkit" not in said


def test_the_toolkit_is_called_missing_only_if_it_did_not_answer(refused):
    reason = "nvidia-container-cli: initialization error: driver/library version mismatch"
    said = refused(f"{HOOK_FAILED}\n{reason}")
    assert reason in said and "is installed" not in said
    said = refused('could not select device driver "" with capabilities: [[gpu]]')
    assert "Check that the NVIDIA Container Toolkit is installed" in said
