"""Several packages in one manifest."""

import json
import re

import pytest

from tests.support import buildkite, pypi
from tests.support.buildkite import read_yaml
from tests.support.projects import REPOSITORY
from vbuild.common.wheelcheck import WheelError, local_wheels
from vbuild.core.jobs.projects import open_project
from vbuild.core.manifest import load_manifest, merging
from vbuild.core.manifest.models import Settings
from vbuild.core.plan import all_targets
from vbuild.core.render.settings import target_settings


def add(project, key, more="", **settings):
    project.write({f"libs/{key}/pyproject.toml": f"[project]\nname = 'our_{key}'\n{more}"})
    others = json.loads((project / "versions.json").read_text()).get("packages", {})
    return project.configure(packages={**others, key: {"package_dir": f"libs/{key}", **settings}})


def settings_of(name):
    manifest = load_manifest()
    (target,) = (target for target in all_targets(manifest) if target.name == name)
    return target_settings(manifest, open_project(manifest), target)


def built(vbuild, *flags):
    return [t["name"] for t in vbuild("build", "--dry-run", "--json", *flags).json["targets"]]


def test_packages_are_built_beside_the_main_one_or_alone(project, vbuild):
    add(project, "a", "dependencies = ['our_a[x]']\noptional-dependencies.x = ['Our.B']")
    add(project, "b")
    add(project, "cuda-ops", targets=["cu*"])
    mine = ["cpu-cp312-x86_64", "a-cpu-cp312-x86_64", "b-cpu-cp312-x86_64"]
    assert built(vbuild, "--cpu") == built(vbuild, mine[0]) == mine
    assert built(vbuild, "--cpu", "--package=a") == built(vbuild, mine[1]) == mine[1:]
    assert built(vbuild, "--package=cuda-ops") == ["cuda-ops-cu129-cp312-x86_64"]
    assert "has none of the selected" in vbuild("list", "--cpu", "--package=cuda-ops", code=2).err
    assert "There is: a, b, cuda-ops." in vbuild("list", "--package=c", code=2).err
    project.configure(exclude=["cu129-*"], packages={"b": {"package_dir": "libs/b"}})
    assert built(vbuild, "--all") == [mine[0], mine[2]]


def test_a_package_takes_the_toolchain_and_not_what_describes_the_main_one(project):
    project.configure(
        env={"A": "1"},
        before_build="true",
        wheel={"must_contain": ["mod/*"], "strip": False},
        test={"command": "true", "import": ["mod"]},
    )
    add(project, "a", env={"B": "2"})
    own, main = settings_of("a-cu129-cp312-x86_64"), settings_of("cu129-cp312-x86_64")
    assert (own.compile.name, own.compile.package_dir) == ("our-a", "libs/a")
    assert (own.compile.env, own.repair.strip) == ({"A": "1", "B": "2"}, False)
    assert not (own.compile.before_build or own.check.must_contain or own.check.command)
    assert main.install.test_requires == main.install.image_requires == ["our-a"]
    assert (own.check.device_code, own.repair.labels_pure_wheel) == ("optional", False)
    project.write({"libs/a/kernel.cu": ""})
    assert settings_of("a-cu129-cp312-x86_64").check.device_code == "all"


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({}, "packages.a.package_dir: is missing"),
        ({"package_dir": "csrc"}, "csrc has no pyproject.toml"),
        ({"package_dir": "."}, "a second time"),
        ({"package_dir": ".."}, "outside the context"),
        ({"package_dir": "libs/a", "targets": ["rocm"]}, "targets: matches no target"),
        ({"package_dir": "libs/a", "torch": ["2.9.1", "2.10.0"]}, "only a variant can"),
        ({"package_dir": "libs/a", "gpu_archs": ["11.0"]}, "packages.a.gpu_archs: nvcc 12.9"),
    ],
)
def test_a_package_that_cannot_work_is_refused(entry, said, project, vbuild):
    add(project, "a").configure(packages={"a": entry})
    assert said in vbuild("render", code=2).err


def test_a_job_builds_its_packages_and_each_steps_wheels_are_fetched_apart(project, vbuild):
    add(project, "a").configure(ci={"after": "true"})
    pipeline = read_yaml(vbuild("pipeline", "--all").out)
    steps = {step["key"]: buildkite.script(step) for step in buildkite.commands_steps(pipeline)}
    builds = ["build-cu129-cp312-x86_64", "build-cpu-cp312-x86_64"]
    assert list(steps) == ["check", *builds, "check-release", "publish"]
    assert steps["publish"].count("--step build-") == 2


def test_a_pipeline_pushes_only_the_packages_that_are_meant_to(project, vbuild):
    add(project, "a", image={"repository": "a.com/a"})
    add(project, "b").configure(
        image={"repository": "a.com/main"},
        profiles={"nightly": {"image": {"tags": ["nightly"]}}},
    )
    assert "--package=a --from-wheels=dist --push" in vbuild("pipeline", "--cpu").out
    assert "--package" not in vbuild("pipeline", "--cpu", "--profile=nightly").out
    assert "a.com/a" not in vbuild("build", "--cpu", "--push", "--dry-run").out


def test_requirements_on_own_packages_never_reach_an_index(tmp_path):
    requires = {
        "top": ["part[fast]>=1", "numpy", "mac-only; sys_platform == 'darwin'"],
        "part": [
            "top",
            "numba; extra == 'fast'",
            "sphinx; extra == 'docs'",
            "unused; extra == 'x'",
        ],
    }
    for name, lines in requires.items():
        pypi.write_wheel(tmp_path, name, "1.0+cu129", {}, lines)
    wheels = {local_wheels.name_of(path): path for path in tmp_path.iterdir()}

    def resolve(*lines):
        markers = local_wheels.linux_markers("3.12", "x86_64")
        return local_wheels.resolve(lines, {*wheels, "unused"}, wheels.__getitem__, markers)

    found = resolve("top", "--pre", "pytest; python_version < '3'")
    assert found.lines == ["--pre", "pytest; python_version < '3'", "numpy", "numba"]
    assert found.wheels == wheels
    with pytest.raises(WheelError, match=r"requires part>1, but part is built as 1\.0\+cu129"):
        resolve("part>1")


def test_init_finds_the_members_of_a_workspace(project, vbuild, monkeypatch):
    for key in ("a", "b", "left_out"):
        add(project, key)
    (project / "versions.json").unlink()
    workspace = "[tool.uv.workspace]\nmembers = ['libs/*']\nexclude = ['libs/left*']\n"
    project.pyproject(["setuptools"], "setuptools.build_meta", workspace)
    project.write({"libs/a/pyproject.toml": "[project]\nname = 'a'\ndependencies = ['our-b']\n"})
    vbuild("init")
    packages = json.loads((project / "versions.json").read_text())["packages"]
    assert packages == {"a": {"package_dir": "libs/a"}, "our-b": {"package_dir": "libs/b"}}

    monkeypatch.chdir(project / "libs/a")
    vbuild("init")
    written = json.loads((project / "libs/a/versions.json").read_text())
    assert (written["context"], written["packages"]) == (
        "../..",
        {"our-b": {"package_dir": "../b"}},
    )
    assert built(vbuild) == ["cpu-cp312-x86_64", "our-b-cpu-cp312-x86_64"]


def test_a_package_can_ask_for_device_code_and_a_label_and_stay_out_of_an_image(project):
    add(project, "a", gpu_archs=["9.0"], wheel={"label": True})
    add(project, "b", wheel={"device_code": "any"}).configure(image={"packages": ["b"]})
    first, second = (settings_of(f"{key}-cu129-cp312-x86_64") for key in "ab")
    assert (first.check.device_code, second.check.device_code) == ("all", "any")
    assert (first.repair.labels_pure_wheel, second.repair.labels_pure_wheel) == (True, False)
    assert settings_of("cu129-cp312-x86_64").install.image_requires == ["our-b"]


def test_a_package_is_built_beside_an_own_dockerfile_only_if_it_asks(project, vbuild):
    project.write({"Dockerfile": "FROM scratch\n"}).configure(cpu={"dockerfile": "Dockerfile"})
    add(project, "a")
    add(project, "b", targets=["cpu"])
    assert built(vbuild, "--cpu") == ["cpu-cp312-x86_64", "b-cpu-cp312-x86_64"]


def test_the_manuals_list_of_what_a_package_takes_is_the_codes():
    page = (REPOSITORY / "docs/large-projects.md").read_text()
    named = re.findall(r"`(.+?)`", re.search(r"A package takes its .*?\n- ", page, re.S)[0])
    partly = merging._PARTLY_INHERITED
    # These two say more about "dockerfile".
    others = Settings.model_fields.keys() - {*merging._INHERITED, "stage", "wheel_dir"}
    assert sorted(named) == sorted([*others, *(key for own in partly.values() for key in own)])
