"""Other people's packages, and the GPUs that are forced on them."""

import json
import re
import shutil

import pytest

from tests.support import habits, projects, pypi
from tests.support.running import (
    CPU_BUILDER,
    bake,
    build,
    docker,
    image,
    member,
    value_of,
    vbuild,
)

PATCH = """\
--- a/csrc/extra.c
+++ b/csrc/extra.c
@@ -1 +1 @@
-int extra(void) { return 0; }
+int extra(void) { return NUMBER; }
--- /dev/null
+++ b/mod/added.txt
@@ -0,0 +1 @@
+From the patch.
"""


@pytest.fixture
def patched(tmp_path):
    """A manifest of one package, which has a submodule and takes its version from a tag."""
    theirs, part = projects.setuptools(tmp_path / "theirs"), projects.Project(tmp_path / "part")
    theirs.pyproject(
        ["setuptools", "setuptools-scm"], "setuptools.build_meta", "[tool.setuptools_scm]"
    )
    theirs.replace("pyproject.toml", "version = '1.0'", "dynamic = ['version']")
    part.write({"value.h": "#define VALUE 2\n"}).commit().git("update-server-info")
    theirs.write({"csrc/value.h": '#include "../part/value.h"\n'}).commit()
    with pypi.serve(tmp_path) as host:
        theirs.git("submodule", "add", f"http://{host}/part/.git", "part")
        theirs.commit().git("tag", "v2.5")
        theirs.git("update-server-info")
        entry = {"source": f"git+http://{host}/theirs/.git@v2.5", "patches": ["fix.diff"]}
        farm = projects.Project(tmp_path / "farm").write(
            {"fix.diff": PATCH.replace("NUMBER", "10")}
        )
        yield farm.configure(name=farm.name, packages={"theirs": entry})


def test_a_patched_source_keeps_its_version_and_an_edit_compiles_only_what_it_touches(patched):
    done = build(patched, env={"VBUILD_VERSION": "9"})
    assert "-2.5+cpu-cp312-" in done.wheel.name and value_of(done.wheel) == 12
    assert member(done.wheel, "added.txt") == "From the patch.\n"
    done = build(patched.write({"fix.diff": PATCH.replace("NUMBER", "20")}))
    assert value_of(done.wheel) == 22 and "Fetching" not in done.err
    assert "csrc/extra.c changed: 1 compile and 1 link ran" in done.err


@pytest.mark.slow
def test_plain_docker_fetches_and_patches_a_source_itself(patched):
    wanted = build(patched, "--out-dir=dist/ours").wheel
    vbuild(patched, "render")
    bake(patched, "default", VBUILD_VERSION="9")
    assert (patched / "dist" / wanted.name).read_bytes() == wanted.read_bytes()


@pytest.mark.slow
def test_a_source_can_be_sharded_verified_and_opened_in_a_shell(patched, tmp_path):
    for number in (1, 2):
        build(patched, f"--shard={number}/2", f"--cache-to=type=local,dest={tmp_path / 'cache'}")
    done = build(patched, f"--cache-from=type=local,src={tmp_path / 'cache'}", "--verify")
    assert (done.target["cache_hits"], done.target["cache_misses"]) == (2, 0)
    assert vbuild(patched, "shell", "--", "cat", "mod/added.txt").out == "From the patch.\n"


@pytest.mark.slow
def test_three_sources_on_two_torches_and_two_pythons_give_an_index_and_an_image(tmp_path):
    www, packages = tmp_path / "www", {}
    for number, make in enumerate((projects.setuptools, projects.cmake, projects.meson), 1):
        theirs = make(tmp_path / str(number)).set_value(number)
        for path in filter(lambda path: path.is_file(), theirs.root.rglob("*")):
            path.write_text(re.sub(r"\bmod\b", f"mod{number}", path.read_text()))
        (theirs / "mod").rename(theirs / f"mod{number}")
        pypi.write_sdist(www, theirs.name, "1.0", theirs)
        packages[theirs.name] = {"source": f"{theirs.name}==1.0"}
    for version in ("2.8.0", "2.9.0"):
        pypi.write_wheel(www / "torch", "torch", version, {"torch/version.py": "cuda = None\n"})
    first, *others = packages
    packages[first]["image"] = {"packages": others}
    farm = projects.Project(tmp_path / "farm")
    farm.configure(
        name=farm.name, python=["3.11", "3.12"], torch=["2.8.0", "2.9.0"], packages=packages
    )
    program = "import mod1, mod2, mod3; print(mod1.value(), mod2.value(), mod3.value())"
    with pypi.serve(www) as host:
        env = dict.fromkeys(("VBUILD_EXTRA_INDEX_URL", "VBUILD_TORCH_INDEX_URL"), f"http://{host}")
        assert len({target["wheel"] for target in build(farm, env=env).targets}) == 12
        vbuild(farm, "index", "dist", f"--out-dir={www / 'site'}")
        script = "/opt/python/cp311-cp311/bin/python -m venv /v && /v/bin/pip install -q "
        script += f"{' '.join(packages)} --index-url http://{host}/site/cpu.torch2.8/"
        script += f" && /v/bin/python -c '{program}' && /v/bin/pip freeze"
        said = docker(
            "run", "--rm", "--network=host", image(CPU_BUILDER), "sh", "-c", script
        ).stdout
        assert said.startswith("1 2 3\n") and said.count("==1.0+cpu.torch2.8") == 3
        build(farm, "--torch=2.9", "--python=3.12", f"--package={first}", f"-t{farm.name}", env=env)
    try:
        assert (
            docker("run", "--rm", "--network=none", farm.name, "python", "-c", program).stdout
            == "1 2 3\n"
        )
    finally:
        docker("rmi", farm.name)


_PROBES_AND_TAKES = """\
import shutil, subprocess, sys, zipfile
from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
class Take(bdist_wheel):
    def run(self):
        subprocess.run("cc -c csrc/extra.c", shell=True, check=True)
        HOW
class Binary(Distribution):
    def has_ext_modules(self): return True
classes = {"cmdclass": {"bdist_wheel": Take}, "distclass": Binary}
setup(packages=["mod"], package_data={"mod": ["*.so"]}, **classes)
"""


@pytest.mark.slow
def test_a_released_wheel_is_not_passed_off_as_built_even_after_a_compile(tmp_path):
    project = projects.setuptools(tmp_path)
    released = shutil.copy(build(project).wheel, project.root)
    name = released.rpartition("/")[2]
    for how, said in (
        (f"shutil.copy('{name}', self.dist_dir)", "a wheel that this build did not pack"),
        (f"zipfile.ZipFile('{name}').extractall(); super().run()", "the build linked no library"),
    ):
        script = _PROBES_AND_TAKES.replace("HOW", f"self.mkpath(self.dist_dir); {how}")
        assert said in build(project.write({"setup.py": script}), code=1).target["error"]


def device_code(project, wheel):
    (verdict,) = json.loads(vbuild(project, "audit", "--json", wheel).out)["wheels"]
    return {
        module["path"].split("/")[1][:5]: module["device_code"] for module in verdict["modules"]
    }


_HOPPER = """
set_property(TARGET _core PROPERTY CUDA_SEPARABLE_COMPILATION ON)
add_library(hopper SHARED hopper.cu)
set_property(TARGET hopper PROPERTY CUDA_ARCHITECTURES 90a-real)
install(TARGETS hopper DESTINATION mod)
install("""
_ONLY_ON_HOPPER = '__global__ void wait() { asm("wgmma.fence.sync.aligned;"); }\n'


@pytest.mark.parametrize("own", ["75 89", pytest.param("native", marks=pytest.mark.slow)])
def test_init_and_build_alone_force_the_gpus_on_all_but_a_specific_file(own, tmp_path):
    project = projects.cuda(tmp_path).write({"hopper.cu": _ONLY_ON_HOPPER})
    project.replace("CMakeLists.txt", "project(", f"set(CMAKE_CUDA_ARCHITECTURES {own})\nproject(")
    project.replace("CMakeLists.txt", "\ninstall(", _HOPPER)
    (project / "versions.json").unlink()
    vbuild(project, "init", "--cuda=12.9", "--gpu-archs=8.0")
    assert device_code(project, build(project).wheel) == {"_core": ["sm_80"], "libho": ["sm_90a"]}


@pytest.mark.slow
def test_the_errors_name_the_projects_own_line_and_then_the_forced_gpu(tmp_path):
    project = habits.make("downloads-a-release", tmp_path)
    manifest = {**projects.CUDA, "cuda": {"12.9": {"gpu_archs": ["7.5"]}}}
    project.write({"versions.json": json.dumps(manifest)}).configure(
        env={"MOD_FORCE_BUILD": "TRUE"}
    )
    error = build(project, code=1).target["error"]
    assert 'setup.py:11 has a switch for the GPUs: add "MOD_CUDA_ARCHS"' in error
    project.write({"csrc/kernel.cu": '__global__ void wait() { asm("cp.async.wait_all;"); }\n'})
    error = build(project.configure(force_gpu_archs=True), code=1).target["error"]
    assert '"force_gpu_archs" gave kernel.cu the GPUs 7.5, where the project has 5.0 8.0' in error
