"""Several packages, variants and images from one manifest."""

import json
import shutil

import pytest

from tests.support import projects, pypi
from tests.support.projects import REPOSITORY
from tests.support.running import bake, build, docker, member, steps_run, vbuild


def inspect(name):
    return json.loads(docker("inspect", name).stdout)[0]


def run(name, *words):
    return docker("run", "--rm", "--network=none", name, *words).stdout.strip()


def by_name(done):
    return {target["name"]: target for target in done.targets}


def wheels_in(folder):
    return sorted(path.name.split("-cp3")[0] for path in folder.glob("*.whl"))


@pytest.fixture
def miniserve(tmp_path):
    project = projects.Project(tmp_path / "miniserve")
    shutil.copytree(REPOSITORY / "examples/miniserve", project.root, dirs_exist_ok=True)
    assert len((project / "versions.json").read_text().splitlines()) < 80
    return project.replace("versions.json", "registry.example.com/miniserve", project.name).commit()


def test_the_second_example_builds_and_both_its_images_run(miniserve):
    done = build(miniserve, "--cuda=12.9", "--image")
    assert wheels_in(miniserve / "dist") == [
        "miniserve-1.0.0+cu129",
        "miniserve_kernels-0.3.0+cu129",
    ]
    images = by_name(done)["cu129-cp312-x86_64"]["images"]
    commit = miniserve.git("rev-parse", "HEAD").strip()
    # The manifest has an aarch64 too, and a manifest list would take the plain tags.
    assert images["serve"][1] == f"{miniserve.name}:{commit}-cu129-x86_64"
    assert images["dev"][0] == f"{miniserve.name}:1.0.0-cu129-dev-x86_64"
    assert run(images["serve"][0], "21") == "42 (cuda: True, cpu: baseline)"
    assert run(images["dev"][0]).endswith(
        "root in /srv has logged to /var/log/miniserve/cu129.log: 2 4 6"
    )
    serve, dev = (inspect(images[name][0]) for name in ("serve", "dev"))
    assert serve["Config"]["Labels"]["com.example.commit"] == commit
    assert serve["Config"]["User"] == "10001:10001"
    assert serve["RootFS"]["Layers"][:6] == dev["RootFS"]["Layers"][:6]
    docker("rmi", *images["serve"], *images["dev"])


@pytest.mark.slow
def test_the_second_example_has_a_named_variant_and_builds_with_bake_alone(miniserve):
    done = build(miniserve, "--variant=avx2", "--cpu", "--image-name=serve")
    for variant, wanted in (("avx2", "avx2"), ("cpu", "baseline")):
        (tags,) = by_name(done)[f"{variant}-cp312-x86_64"]["images"].values()
        assert run(tags[0], "1") == f"2 (cuda: False, cpu: {wanted})"
        docker("rmi", *tags)
    assert "miniserve-1.0.0+avx2" in wheels_in(miniserve / "dist")
    vbuild(miniserve, "test", "--cpu")
    vbuild(miniserve, "test", "--cpu", "--host")

    vbuild(miniserve, "render")
    bake(miniserve, "avx2-cp312-x86_64-image-dev", VBUILD_COMMIT="abc")
    name = f"{miniserve.name}:avx2-cp312-x86_64-dev"
    assert run(name).startswith("2 4 6 (cuda: False, cpu: avx2)\nroot in /srv")
    assert inspect(name)["Config"]["Labels"]["com.example.commit"] == "abc"
    docker("rmi", name)


def pure_package(project, folder, requires=(), text="WORD = 'one'\n"):
    name = f"{project.name}-{folder}"
    table = f"[project]\nname = '{name}'\nversion = '0.7'\ndependencies = {json.dumps(requires)}\n"
    table += f"[tool.setuptools]\npy-modules = ['{folder}']\n"
    project.write(
        {f"packages/{folder}/pyproject.toml": table, f"packages/{folder}/{folder}.py": text}
    )
    return name


def test_packages_get_each_others_wheels_and_an_edit_rebuilds_one(tmp_path):
    """The main package needs `helper` to compile and to run, and `plugin` needs the main one."""
    project = projects.setuptools(tmp_path)
    helper = pure_package(project, "helper")
    pure_package(project, "plugin", [project.name], "from mod import value\n")
    needs = f"dependencies = ['{helper}==0.7']\n"
    project.pyproject(["setuptools", helper], "setuptools.build_meta", needs)
    project.replace("setup.py", "from glob", "import helper\nfrom glob")
    # From the repository's root, `mod` is also a folder of sources, which has no compiled module.
    plugin = {"package_dir": "packages/plugin", "test": {"command": "python -c 'import plugin'"}}
    project.configure(packages={"plugin": plugin, "helper": {"package_dir": "packages/helper"}})
    # The other packages are at 0.7.
    first = build(project.commit(), "--release-tag=v1.0")
    assert "[contents]" not in first.err
    wheel = by_name(first)["helper-cpu-cp312-x86_64"]["wheel"]
    assert wheel.endswith("_helper-0.7-py3-none-any.whl")

    project.write({"packages/plugin/plugin.py": "from mod import value as edited\n"})
    second = build(project, "--progress=plain")
    before, after = by_name(first), by_name(second)
    assert [name for name in after if after[name]["sha256"] != before[name]["sha256"]] == [
        "plugin-cpu-cp312-x86_64"
    ]
    assert "edited" in member(after["plugin-cpu-cp312-x86_64"]["wheel"], "plugin.py")
    assert second.err.count("plugin.py changed: nothing ran") == 2

    shutil.rmtree(project / "dist")
    project.replace("packages/helper/pyproject.toml", "0.7", "0.8")
    assert f"requires {helper}==0.7, but {helper} is built as 0.8" in build(project, code=1).err
    assert not (project / "dist").exists()
    assert [target["name"] for target in build(project, "--package=helper").targets] == [
        "helper-cpu-cp312-x86_64"
    ]


@pytest.mark.slow
def test_a_workspace_from_init_to_an_index_and_a_failing_member(tmp_path):
    project = projects.setuptools(tmp_path / "top/packages/fast")
    top = projects.Project(tmp_path / "top")
    top.name, top_files = (
        project.name,
        {"pyproject.toml": "[tool.uv.workspace]\nmembers = ['packages/*']"},
    )
    helper = pure_package(top.write(top_files), "helper")
    project.pyproject(["setuptools"], "setuptools.build_meta", f"dependencies = ['{helper}']\n")
    project.write({"MANIFEST.in": "include csrc/*.h\n"})
    for one in (top, project):
        (one / "versions.json").unlink()
    vbuild(top, "init", "--python=3.12", "--python=3.13")
    top.configure(variants={"other": {}})
    done = build(top, "--all", "--sdist")
    assert len(done.targets) == 8 and len(list((top / "dist").glob("*.whl"))) == 5
    assert len(list((top / "dist").glob("*.tar.gz"))) == 2
    assert json.loads(done.out)["package_sdists"]
    vbuild(top, "index", "dist", "--out-dir", tmp_path / "site")
    for label in ("cpu", "other"):
        assert len(list((tmp_path / "site" / label).glob("*/*.whl"))) == 3

    shutil.rmtree(top / "dist")
    top.configure(
        packages={helper: {"package_dir": "packages/helper", "test": {"command": "false"}}}
    )
    done = build(top, "--python=3.12", "--keep-going", code=1)
    assert [target["status"] for target in done.targets] == ["skipped", "failed"]
    assert not (top / "dist").exists()


@pytest.mark.slow
def test_images_that_differ_late_share_the_package_and_each_is_checked(tmp_path):
    project = projects.setuptools(tmp_path).write(
        {
            ".gitignore": "dist/\n*.key\n",
            "data/a b.txt": "a",
            "data/secret.key": "b",
            "tool.sh": "pip --version >/pip; uv --version",
        }
    )
    add_user = "echo server:x:2000:2000::/home/server:/bin/sh >>/etc/passwd"
    images = {
        "plain": {},
        "late": {
            "user": "server",
            "workdir": "/srv/my app",
            "env": {"A": "1"},
            "copy": {"data": "data"},
        },
    }
    setup = {"run": f"sh tool.sh; {add_user}", "files": ["tool.sh"]}
    project.configure(image={"setup": setup}, images=images).commit()
    made = build(project, "--image").target["images"]
    script = "touch new; echo $HOME $PWD $A $(ls data) $(cut -d' ' -f1 /pip)"
    assert run(made["late"][0], "sh", "-c", script) == "/home/server /srv/my app 1 a b.txt pip"
    script = "stat -c %u . data/*; command -v pip uv || echo neither"
    assert run(made["late"][0], "sh", "-c", script).split() == ["2000", "0", "neither"]
    plain, late = (inspect(made[name][0])["RootFS"]["Layers"] for name in images)
    again = build(project, "--image-name=late", "--progress=plain")
    assert not [step for step in steps_run(again.err) if "RUN" in step]
    # After the package, each has a layer for its folder and one for its check.
    assert plain[:-2] == late[: len(plain) - 2]
    docker("rmi", *made["plain"], *made["late"])

    project.write({"mod/__init__.py": "import os; assert os.environ.get('A') != 'breaks it'"})
    project.configure(images={"late": {"env": {"A": "breaks it"}}})
    assert "AssertionError" in build(project, "--image", code=1).err
    project.configure(images={"late": {"workdir": "/srv"}})
    (name,) = build(project, "--image").target["images"]["late"]
    assert run(name, "stat", "-c", "%u", ".") == "0"
    docker("rmi", name)

    project.configure(images={"late": {"user": "nobody-here"}})
    assert 'the image has no user "nobody-here"' in build(project, "--image", code=1).err
    assert not docker("images", "-q", project.name).stdout


@pytest.mark.slow
def test_a_package_includes_another_folders_header_and_replaces_the_indexs_wheel(tmp_path):
    project = projects.setuptools(tmp_path / "project").write({"include/part.h": "#define PART 7"})
    part = pure_package(project, "part")
    setup = "from setuptools import *\nsetup(ext_modules=[Extension('_part', ['part.c'])])"
    source = '#include "../../include/part.h"\nint part = PART;'
    project.write({"packages/part/setup.py": setup, "packages/part/part.c": source})
    (index := tmp_path / "index").mkdir()
    pypi.write_wheel(index, "third_party", "1.0", {}, [part])
    pypi.write_wheel(index, part.replace("-", "_"), "9.0", {"part.py": "WORD = 'from the index'"})
    test = {
        "requires": ["third-party", part],
        "command": "python -c 'import part; print(part.WORD * 2)'",
    }
    project.configure(packages={"part": {"package_dir": "packages/part"}}, test=test)
    with pypi.serve(index) as host:
        assert "oneone" in build(project, f"--extra-index-url=http://{host}").err
