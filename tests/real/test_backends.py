"""Other people's packages, as they are."""

import re
from pathlib import Path

import pytest

from tests.support import projects, pypi
from tests.support.running import build, value_of, vbuild


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("markupsafe", "3.0.3"),
        pytest.param("ujson", "5.11.0", marks=pytest.mark.slow),
        pytest.param("mapbox-earcut", "2.0.0", marks=pytest.mark.slow),
        pytest.param("contourpy", "1.3.3", marks=pytest.mark.slow),
    ],
)
def test_an_sdist_builds_with_init_and_no_edit(name, version, tmp_path):
    root = pypi.unpack_sdist(name, version, tmp_path)
    vbuild(root, "init")
    done = build(root, "--no-cache")
    assert done.wheel.name.startswith(f"{name.replace('-', '_')}-{version}+cpu-cp312-")
    assert done.target["cache_misses"] > 0 and "could not cache" not in done.err


def test_meson_compiles_through_ccache_and_only_what_changed(tmp_path):
    project = projects.meson(tmp_path)
    assert build(project).target["cache_misses"] == 2
    done = build(project.set_value(5))
    assert (done.target["cache_misses"], value_of(done.wheel)) == (1, 5)


def test_a_maturin_wheel_for_every_python_is_built_once_and_tested_on_each(tmp_path):
    project = projects.maturin(tmp_path).configure(python=["3.12", "3.13"])
    failing = {"requires": ["cffi"], "command": "test $PYTHON_VERSION = 3.12"}
    done = build(project.configure(test=failing), code=1)
    assert [target["status"] for target in done.targets] == ["skipped", "failed"]
    assert not (project / "dist").exists()
    done = build(project.configure(test={"requires": ["cffi"]}))
    first, second = done.targets
    assert first["wheel"] == second["wheel"] and "-py3-none-manylinux_2_28" in first["wheel"]
    log = Path(second["log"]).read_text()
    assert "Loading /opt/venv/lib/python3.13/" in log and "vbuild-step build\n" not in log
    assert value_of(first["wheel"]) == 1


@pytest.mark.slow
def test_setuptools_rust_with_cuda(tmp_path):
    project = projects.rust_with_cuda(tmp_path)
    wheel = build(project).wheel
    assert "(sm_80)" in vbuild(project, "audit", wheel).out and value_of(wheel) == 1


@pytest.mark.slow
def test_a_bare_setup_py_in_a_subfolder_with_dynamic_and_listed_requirements(tmp_path):
    project = projects.setuptools(tmp_path / "python")
    for name in ("pyproject.toml", "versions.json"):
        (project / name).unlink()
    named = f"import idna\nsetup(name='{project.name}', version='2.0+own', setup_requires=['six'], "
    project.replace("setup.py", "setup(", named).write({"../build.txt": "idna  # a comment\n"})
    (project / "csrc/value.h").rename(tmp_path / "value.h")
    (project / "csrc/value.h").symlink_to("../../value.h")
    assert re.search(r"folder +python", vbuild(tmp_path, "init").err)
    project.root = tmp_path
    project.configure(setup={"run": "pip install --no-deps iniconfig"})
    project.configure(before_build="python -c 'import iniconfig'")
    done = build(project.configure(build_requires=["-r build.txt"]))
    assert "-2.0+own.cpu-" in done.wheel.name and "+ six==" in done.err


def test_two_variants_never_write_one_file(tmp_path):
    project = projects.setuptools(tmp_path).configure(
        cuda={"12.9": {"python": "3.13"}}, wheel={"label": False, "device_code": "optional"}
    )
    project.write({"setup.py": "import setuptools; setuptools.setup(packages=['mod'])"})
    targets = build(project, "--all", "--keep-going", code=1).targets
    (failed,) = (target for target in targets if target["status"] == "failed")
    assert re.search(r"has written \S+-py3-none-any.whl too", failed["error"])
