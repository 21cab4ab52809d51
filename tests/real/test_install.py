"""`vbuild install`, into new environments on this machine."""

import json
import subprocess
from pathlib import Path

import pytest

from tests import rig
from tests.support import projects, pypi
from tests.support.environments import PYTHON, Venv, contents, torch_files, with_gpus
from tests.support.running import CPU_BUILDER, build, vbuild

ON_TORCH = """\
import os, torch
from setuptools import Extension, setup
headers = [os.path.dirname(torch.__file__) + "/include"]
sources = ["csrc/module.c", "csrc/extra.c"]
setup(packages=["mod"], ext_modules=[Extension("mod._core", sources, include_dirs=headers)])
"""


def without_manifest(project):
    (project / "versions.json").unlink()
    return project


def test_a_package_by_name_is_built_on_the_environments_own_torch_or_not_at_all(tmp_path):
    project = without_manifest(projects.setuptools(tmp_path / "project"))
    uses_torch = "#include <of_torch.h>\nint extra(void) { return OF_TORCH; }\n"
    project.write({"setup.py": ON_TORCH, "csrc/extra.c": uses_torch})
    www, name = tmp_path / "www", project.name
    pypi.write_sdist(www, name, "1.0", project)
    for version, header in (("2.9.0", 10), ("2.10.0", 20)):
        pypi.write_wheel(www, "torch", version, torch_files(version, header=header))
    first, second, vendors, empty = (Venv(tmp_path / n) for n in ("a", "b", "vendor", "empty"))
    for venv, header in ((first, 10), (second, 10), (vendors, 11)):
        venv.add("torch", "2.9.0", torch_files("2.9.0", header=header))
    with pypi.serve(www) as host:
        env = dict.fromkeys(("VBUILD_EXTRA_INDEX_URL", "VBUILD_TORCH_INDEX_URL"), f"http://{host}")
        torch = contents(first.site / "torch")
        active = {**env, "VIRTUAL_ENV": str(first.root)}
        done = vbuild(tmp_path, "install", name, "--out-dir=kept", env=active)
        assert done.out == f"{name}==1.0+cpu\n" and contents(first.site / "torch") == torch
        assert done.err.index("manylinux_2_28") < done.err.index("=> build")
        assert first.value() == "11" and len(list(tmp_path.glob("kept/*.whl"))) == 1

        # With an engine that cannot be reached, so nothing can have been compiled.
        no_docker = {**env, "DOCKER_HOST": "unix:///nowhere"}
        vbuild(tmp_path, "install", name, second.flag, env=no_docker)
        assert second.value() == "11"

        # The index has no wheel of it, and this machine must not compile one.
        pypi.write_wheel(www / "user", "user", "1.0", {"user.py": ""}, [name, "iniconfig"])
        third = Venv(tmp_path / "c").add("torch", "2.9.0", torch_files("2.9.0", header=10))
        said = vbuild(tmp_path, "install", "user", third.flag, env=env).err
        assert f"{name} is required, and has no wheel" in said and third.value() == "11"
        assert not list(third.site.glob(f"{name}*/direct_url.json"))

        before = contents(vendors.root)
        refusal = vbuild(tmp_path, "install", name, vendors.flag, env=env, code=2).err
        assert "torch/include/of_torch.h differs" in refusal and "=> build" not in refusal
        assert contents(vendors.root) == before

        pypi.write_wheel(www / "torch", "torch", "2.8.0", torch_files("2.8.0", header=30))
        project.write({"versions.json": json.dumps({**projects.CPU, "torch": "2.8.0"})})
        done = vbuild(project, "install", ".", empty.flag, env=env)
        assert "torch==2.8.0" in done.out and empty.value() == "31"
        vbuild(project, "install", "-e", ".", empty.flag, env=env)
        empty.add("torch", "2.9.0", torch_files("2.9.0"))
        assert "torch/version.py has changed" in empty.run("import mod").stderr


def test_a_failed_build_and_a_failed_import_leave_the_environment_as_it_was(tmp_path):
    project = without_manifest(projects.setuptools(tmp_path / "project"))
    venv = Venv(tmp_path / "venv").add("six", "1.0", {"six.py": "old = True"})
    vbuild(project, "install", ".", venv.flag)
    assert venv.value() == "1"
    before = contents(venv.root)

    project.write({"csrc/extra.c": "not C"})
    failed = vbuild(project, "install", ".", venv.flag, "--json", code=1)
    assert "csrc/extra.c:1" in failed.target["error"] and "vbuild init" in failed.err
    assert contents(venv.root) == before

    # This one passes in the builder. It would also have replaced one package and added another.
    project.write({"csrc/extra.c": "int extra(void) { return 1; }"})
    project.write({"mod/__init__.py": "import os; assert 'ONLY_HERE' not in os.environ, 'why'"})
    more = "dependencies = ['six>=1.16', 'iniconfig']\n[project.scripts]\ntool = 'mod:os'\n"
    project.pyproject(["setuptools"], "setuptools.build_meta", more)
    said = vbuild(project, "install", ".", venv.flag, env={"ONLY_HERE": "1"}, code=1).err
    assert "mod does not load in this environment" in said and "AssertionError: why" in said
    assert contents(venv.root) == before
    vbuild(project, "install", ".", venv.flag)
    assert venv.run("import six, iniconfig, mod._core as m; print(m.value())").stdout == "2\n"
    assert f"#!{venv.python}" in (venv.root / "bin/tool").read_text()


HOLDS_THE_OLD_MODULE = "import mod, sys; print(flush=True); sys.stdin.read(); print(mod.value())"


@pytest.mark.parametrize(
    "kind", ["setuptools", "cmake", "meson", pytest.param("maturin", marks=pytest.mark.slow)]
)
def test_an_editable_checkout_has_live_python_and_built_modules(kind, tmp_path):
    project = without_manifest(getattr(projects, kind)(tmp_path / "project")).commit()
    venv = Venv(tmp_path / "venv")
    if kind == "maturin":
        venv.pip("install", "--no-compile", "cffi")
        project.replace(
            "pyproject.toml", "[tool.maturin]", "dependencies = ['cffi']\n[tool.maturin]"
        )
        project.commit()
    before, status = contents(venv.root), ["status", "--porcelain", "--ignored=matching", "-uall"]
    ignored = project.git(*status), contents(project / "target")
    assert "(editable)" in vbuild(project, "install", "-e", ".", venv.flag).out
    # The checkout's own `mod` is in the current folder, and has no compiled module.
    assert venv.value(folder=project.root) == "1"
    assert (project.git(*status), contents(project / "target")) == ignored

    first = (project / "mod/__init__.py").read_text()
    reads = "import pathlib; DATA = (pathlib.Path(__file__).parent / 'data.txt').read_text()\n"
    project.write({"mod/__init__.py": first + reads, "mod/data.txt": "new", "README.md": "Other"})
    project.write({"mod/sub/__init__.py": "", "mod/sub/deep.py": "X = 7"})
    done = venv.run("import mod.sub.deep; print(mod.DATA, mod.sub.deep.X)")
    assert (done.stdout, done.stderr) == ("new 7\n", "")
    # A backend that lists its files would leave the new ones out, and the wheel would not load.
    project.write({"mod/__init__.py": first})

    name = "part/src/lib.rs" if kind == "maturin" else "csrc/value.h"
    project.replace(name, " 1", " 2")
    (line,) = venv.run("import mod").stderr.splitlines()
    assert f"{name} has changed" in line and f"cd {project.root} && vbuild install -e ." in line
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([venv.python, "-c", HOLDS_THE_OLD_MODULE], text=True, **pipes) as old:
        old.stdout.readline()
        said = vbuild(project, "install", "-e", ".", venv.flag).err
        assert old.communicate()[0] == "1\n" and not old.returncode
    assert kind == "maturin" or "1 compile and 1 link ran" in said
    done = venv.run("import mod.sub.deep; print(mod.value())")
    assert (done.stdout, done.stderr) == ("2\n", "")

    sources = contents(project.root)
    venv.pip("uninstall", "-y", project.name)
    assert contents(venv.root) == before and contents(project.root) == sources


GENERATES = """\
add_custom_command(OUTPUT made.py COMMAND sed s/^/X=/ ${CMAKE_SOURCE_DIR}/mod/input.txt > made.py)
add_custom_target(made ALL DEPENDS made.py)
install(FILES ${CMAKE_BINARY_DIR}/made.py python/helper.py DESTINATION mod)
"""


def test_a_shipped_file_is_an_input_only_if_the_build_did_more_than_copy_it(tmp_path):
    project = without_manifest(projects.cmake(tmp_path / "project"))
    files = {"mod/input.txt": "5\n", "python/helper.py": "X = 1\n"}
    project.write({**files, "CMakeLists.txt": projects.CMAKE + GENERATES})
    venv, program = Venv(tmp_path / "venv"), "from mod import helper, made; print(helper.X, made.X)"
    vbuild(project, "install", "-e", ".", venv.flag)
    project.write({"python/helper.py": "X = 22\n"})
    done = venv.run(program)
    assert (done.stdout, done.stderr) == ("22 5\n", "")
    # The second build replays the generator, and must still know what that has read.
    vbuild(project, "install", "-e", ".", venv.flag)
    project.write({"mod/input.txt": "6\n"})
    assert "mod/input.txt has changed" in venv.run(program).stderr


def test_cuda_sources_are_built_for_this_machines_gpus_and_driver(tmp_path):
    project, venv = without_manifest(projects.cuda(tmp_path / "project")), Venv(tmp_path / "venv")
    gpus = with_gpus(tmp_path / "bin", "NVIDIA L4, 575.57.08, 8.9")
    done = vbuild(project, "install", ".", venv.flag, "--json", "--out-dir=../kept", env=gpus)
    (wheel,) = map(Path, json.loads(done.out)["wheels"])
    audit = json.loads(vbuild(project, "audit", "--json", wheel).out)["wheels"][0]
    assert "+cu129" in wheel.name and audit["device_code"] == ["sm_89"] and venv.value() == "1"


@pytest.mark.skipif(not rig.uses_standins(), reason="needs a second engine")
def test_a_fresh_clone_with_the_cache_of_ci_compiles_and_links_nothing(tmp_path, registry):
    project = projects.cmake(tmp_path / "ci").configure(python=[PYTHON]).commit()
    build(project, f"--cache-to={registry}")
    project.git("clone", "-q", ".", tmp_path / "clone")
    (tmp_path / "clone/mod/more.py").write_text("X = 3\n")
    venv = Venv(tmp_path / "venv")
    with rig.private_engine() as engine:
        rig.copy_images(engine, CPU_BUILDER)
        words = ["install", "-e", ".", venv.flag, f"--cache-from={registry}"]
        said = vbuild(tmp_path / "clone", *words, env=engine.env).err
    assert "the target cpu-" in said and "no compile or link ran" in said
    assert venv.run("import mod.more; print(mod.value() + mod.more.X)").stdout == "4\n"
