"""What runs in a container to see whether a wheel or an image can start, run on this machine."""

import json
import subprocess
import sys

import pytest

from vbuild.common import loading, probe
from vbuild.common.protocol.excerpt import Excerpt
from vbuild.container.companions import check_companions
from vbuild.container.reporting import StepError
from vbuild.container.runtime import entrypoint

NUMPY = "\n".join(["IMPORTANT: PLEASE READ THIS", *(f"advice {n}" for n in range(15))])


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o644 if name.endswith(".py") else 0o755)


def python(folder, *arguments):
    env = {"PYTHONPATH": str(folder), "PATH": f"{folder}:{sys.executable.rpartition('/')[0]}:/bin"}
    command = [sys.executable, "-SB", *arguments]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def test_an_import_error_keeps_its_explanation_and_loses_its_frames(tmp_path):
    explains = f"try: import gone\nexcept ImportError: raise ImportError({NUMPY!r})"
    write(tmp_path, {"a.py": "import b", "b.py": "import c", "c.py": explains})
    lines = Excerpt(python(tmp_path, "-c", "import a").stderr).lines
    assert "ImportError: IMPORTANT: PLEASE READ THIS" in lines and lines[-1] == "advice 14"
    assert "ModuleNotFoundError: No module named 'gone'" in lines
    assert ["c.py" in line for line in lines if "File " in line] == [True, True]


def test_a_compilers_first_error_is_kept_however_much_follows():
    noise = "".join(f"line {n}\n" for n in range(200))
    lines = Excerpt(f"{noise}  a.c:1:2: error: oops\n{noise}").lines
    assert lines[0] == "  a.c:1:2: error: oops" and lines[-1] == "line 199" and len(lines) < 20


@pytest.mark.parametrize(
    ("group", "target", "cause"),
    [
        ("console_scripts", "mod.good:App.main", None),
        ("console_scripts", "mod.good:gone", "has no attribute 'gone'"),
        ("console_scripts", "mod.needs_host:main", "No module named 'host'"),
        ("console_scripts", "mod.needs_host:main [extra]", None),
        ("host.plugins", "mod.needs_host", None),
        ("host.plugins", "mod.needs_own", "No module named 'mod.gone'"),
        ("host.manifest", "mod:plugin.yaml", None),
    ],
)
def test_each_entry_point_is_resolved(group, target, cause, tmp_path):
    files = {
        "mod/__init__.py": "",
        "mod/plugin.yaml": "",
        "mod/good.py": "class App: main = print",
        "mod/needs_host.py": "import host",
        "mod/needs_own.py": "import mod.gone",
        "mod-1.dist-info/entry_points.txt": f"[{group}]\ntool = {target}\n",
    }
    write(tmp_path, files)
    (load,) = loading.entry_points(tmp_path, list(files))
    done = python(tmp_path, probe.__file__, json.dumps({**load._asdict(), "torch_first": False}))
    assert cause in done.stderr if cause else not done.returncode


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("python -u -m mod --port 80", None),
        ("python -c pass", None),
        ("serve", None),
        ("python extends.py", None),
        ("python -m mod.gone", "There is no module mod.gone"),
        ("python broken.py", "No module named 'mod.gone'"),
        ("gone", "There is no 'gone'"),
        ("./broken.py", "is not executable"),
        ("windows.sh", r"There is no '/bin/sh\r'"),
        ("plain.sh", "does not start with #!"),
        ("sh gone.sh", "No such file"),
    ],
)
def test_an_images_entrypoint_is_checked_and_not_started(command, cause, tmp_path):
    starts = "import mod\nraise SystemExit('it was started')"
    write(tmp_path, {"mod/__init__.py": "", "mod/__main__.py": starts, "plain.sh": "true"})
    write(tmp_path, {"serve": f"#!/usr/bin/env python\n{starts}", "windows.sh": "#!/bin/sh\r\n"})
    write(tmp_path, {"broken.py": "'A docstring.'\nimport mod.gone", "lib/helper.py": ""})
    write(tmp_path, {"extends.py": "import sys\nsys.path.append('lib')\nimport helper"})
    done = python(tmp_path, entrypoint.__file__, *command.split())
    assert cause in done.stderr if cause else (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("files", "release"),
    [
        ({"torchvision/version.py": "__version__ = '0.24.0+cu128'"}, "12.8"),
        ({"torchvision/version.py": "if _check() > 0:\n    cuda = 12080"}, "12.8"),
        ({"torchaudio-2.9.0+cu126.dist-info/METADATA": ""}, "12.6"),
        ({"xformers/cpp_lib.json": '{"version": {"cuda": 1208}}'}, "12.8"),
        ({"torchcodec/libcodec.so": "\0libc.so.6\0libcudart.so.12\0"}, "12"),
        ({"torchcodec/libcodec.so": "\0libcudart.so.13\0"}, None),
        ({"torchvision/version.py": "__version__ = '0.24.0+cu130'"}, None),
        ({"torchvision/version.py": "__version__ = '0.24.0'"}, None),
    ],
)
def test_a_companion_of_torch_must_be_for_its_cuda_release(files, release, tmp_path):
    write(tmp_path, {"torch/version.py": "cuda: Optional[str] = '13.0'\n", **files})
    if not release:
        check_companions(tmp_path)
        return
    with pytest.raises(StepError, match=f"built for CUDA {release}, but torch for CUDA 13.0"):
        check_companions(tmp_path)
