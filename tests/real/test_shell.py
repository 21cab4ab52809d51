"""`vbuild shell`, `vbuild test` in a container, and `vbuild build --sdist`."""

import json
import os
import subprocess
import tarfile
from contextlib import suppress

import pytest

from tests import rig
from tests.support import projects
from tests.support.running import VBUILD, build, vbuild

IN_THE_SHELL = """
test "$FROM_BEFORE_BUILD $(cat /run/secrets/token) $PWD" = "yes hunter22 /build/src"
grep -q "before_build: line 1: no-such-command" /build/last-build.log
grep -c "csrc/extra.c:1" /build/last-build.log
test -s /build/work/CMakeFiles/CMakeConfigureLog.yaml
if rebuild >&2; then exit 9; fi
echo "int extra(void) { return 5; }" >csrc/extra.c
rebuild >&2
python -m zipfile -e /build/output/*.whl /tmp/unpacked && cd /tmp/unpacked
python -c "import mod; print(mod.value())"
touch /cache/ccache/left-by-the-shell
exit 7
"""


def test_a_fix_in_the_shell_builds_there_and_reaches_no_real_build(tmp_path):
    project = projects.cmake(tmp_path).write({"csrc/extra.c": "not C"})
    once = "no-such-command || mkdir made-once; test ! -e /cache/ccache/left-by-the-shell"
    project.configure(before_build=f"{once}; export FROM_BEFORE_BUILD=yes")
    secret = {"env": {"TOKEN": "hunter22"}}
    error = build(project, "--secret=id=token,env=TOKEN", code=1, **secret).target["error"]
    assert "To look inside: vbuild shell cpu-cp312-x86_64, with the same --secret" in error
    words = ["cpu-cp312-x86_64", "--secret=id=token,env=TOKEN", "--", "bash", "-ec", IN_THE_SHELL]
    done = vbuild(project, "shell", *words, code=7, **secret)
    assert done.out.split()[1:] == ["6"] and "warning" not in done.err
    assert (project / "csrc/extra.c").read_text() == "not C" and not (project / "dist").exists()
    assert "csrc/extra.c:1" in build(project, code=1).target["error"]


def test_a_rebuild_in_the_shell_compiles_only_what_has_changed(tmp_path):
    project = projects.setuptools(tmp_path)
    build(project)
    script = "echo 'int more;' >>csrc/extra.c; rebuild; rm -rf /cache/ccache/*"
    assert "hits 1, misses 1" in vbuild(project, "shell", "--", "bash", "-ec", script).out
    assert build(project.configure(incremental=False)).target["cache_hits"] == 2


@pytest.mark.slow
def test_a_container_tests_the_installed_wheel_on_the_runtime_base(tmp_path):
    check = "import mod, six, shutil; assert 'venv' in mod.__file__ and not shutil.which('gcc')"
    project = projects.setuptools(tmp_path).write({"tests/check.py": check})
    assert "has no test to run" in vbuild(project, "test", code=2).err
    build(project)
    project.configure(test={"requires": ["six"], "command": "python tests/check.py; echo DONE"})
    done = vbuild(project, "test", "--json")
    assert done.target["status"] == "ok" and "DONE" in done.err
    failed = vbuild(project.write({"tests/check.py": "exit(5)"}), "test", code=1).err
    assert "the test failed, with status 5" in failed


@pytest.mark.slow
@pytest.mark.skipif(not rig.uses_standins(), reason="needs an engine that has no GPU to give")
def test_an_engine_that_cannot_give_the_gpu_is_no_pass(tmp_path):
    project = projects.cuda(tmp_path / "project").configure(test={"gpu_command": "true"})
    build(project)
    (smi := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'NVIDIA A100, 580.65.06, 8.0'\n")
    smi.chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert "NVIDIA Container Toolkit" in vbuild(project, "test", env=env, code=3).err


def test_an_sdist_passes_once_the_wheel_builds_from_it(tmp_path):
    project = projects.setuptools(tmp_path)
    error = build(project, "--sdist", code=1).target["error"]
    assert "does not build from" in error and "value.h" in error and "MANIFEST.in" in error
    assert not list((project / "dist").glob("*.tar.gz"))
    done = build(project.write({"MANIFEST.in": "include csrc/*.h"}), "--sdist")
    with tarfile.open(json.loads(done.out)["sdist"]) as archive:
        assert f"{project.name}-1.0/csrc/value.h" in archive.getnames()


_ASKS_GIT = """\
import subprocess
said = subprocess.run(["git", "describe", "--tags"], capture_output=True, text=True).stdout
"""


@pytest.mark.slow
def test_an_sdist_that_builds_another_version_without_git_fails(tmp_path):
    project = projects.setuptools(tmp_path).write({"MANIFEST.in": "include csrc/*.h"})
    setup = projects.SETUP_PY.replace("setup(", "setup(version=said.strip() or '0.1', ")
    project.replace("pyproject.toml", "version = '1.0'", "dynamic = ['version']")
    project.write({"setup.py": _ASKS_GIT + setup}).commit().git("tag", "2.5")
    error = build(project, "--sdist", code=1).target["error"]
    assert "builds version 0.1+cpu, and the checkout 2.5+cpu" in error


@pytest.mark.slow
def test_an_sdist_may_hold_a_linked_file_under_the_links_name(tmp_path):
    project = projects.cmake(tmp_path / "python")
    (project / "csrc/value.h").rename(tmp_path / "value.h")
    (project / "csrc/value.h").symlink_to("../../value.h")
    top = projects.Project(tmp_path).configure(package_dir="python").commit()
    assert json.loads(build(top, "--sdist").out)["sdist"]


@pytest.mark.slow
def test_an_sdist_must_declare_what_its_build_imports(tmp_path):
    project = projects.setuptools(tmp_path).configure(build_requires=["six"])
    project.write(
        {"MANIFEST.in": "include csrc/*.h", "setup.py": f"import six\n{projects.SETUP_PY}"}
    )
    assert "No module named 'six'" in build(project, "--sdist", code=1).target["error"]
    build(project.pyproject(["setuptools", "six"], "setuptools.build_meta"), "--sdist")


@pytest.mark.slow
def test_an_sdist_needs_what_before_build_wrote(tmp_path):
    project = projects.setuptools(tmp_path).configure(before_build="cp value.in csrc/value.h")
    (project / "csrc/value.h").rename(project / "value.in")
    assert "value.h" in build(project, "--sdist", code=1).target["error"]
    build(project.write({"MANIFEST.in": "include csrc/*.h"}), "--sdist")


@pytest.mark.slow
def test_a_terminal_gets_live_rows_and_an_interactive_shell(tmp_path):
    def on_terminal(*words, typed=b""):
        screen, terminal = os.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        env = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
        with subprocess.Popen([*VBUILD, *words], cwd=project.root, env=env, **streams) as child:
            os.close(terminal)
            said = b""
            # Once the command has ended, a read fails with EIO.
            with suppress(OSError):
                while block := os.read(screen, 2**16):
                    said += block
                    if typed and b"/build/src#" in said:
                        typed = typed[os.write(screen, typed) :]
        os.close(screen)
        return child.returncode, said

    project = projects.setuptools(tmp_path)
    status, said = on_terminal("build")
    assert status == 0 and b"\x1b[2K" in said and b"cpu-cp312-x86_64" in said
    status, said = on_terminal("shell", typed=b"test -t 0 && echo $((6 * 7)); exit 3\n")
    assert status == 3 and b"42" in said


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cmake", "meson", "maturin"])
def test_each_backend_makes_an_sdist(kind, tmp_path):
    done = build(getattr(projects, kind)(tmp_path).commit(), "--sdist")
    with tarfile.open(json.loads(done.out)["sdist"]) as archive:
        assert any(name.endswith("/mod/__init__.py") for name in archive.getnames())
