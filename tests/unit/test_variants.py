"""Named variants, and settings that differ by CPU architecture."""

import json

import pytest

from vbuild.core.manifest import load_manifest
from vbuild.core.plan import all_targets

NAMED = {"avx512": {"env": {"ISA": "512"}}, "cu130-sm90": {"cuda": "13.0", "gpu_archs": ["9.0a"]}}


def listed(vbuild, *flags, key="variant"):
    return [target[key] for target in vbuild("list", "--json", *flags).json["targets"]]


def test_a_named_variant_is_chosen_by_its_name_which_is_its_label(project, vbuild):
    project.configure(variants=NAMED)
    assert listed(vbuild, "--all", key="label") == ["cu129", "cpu", "avx512", "cu130.sm90"]
    assert (listed(vbuild), listed(vbuild, "--cpu")) == (["cu129"], ["cpu"])
    assert listed(vbuild, "--variant=avx512", "--variant=cpu") == ["cpu", "avx512"]
    assert listed(vbuild, "--cuda=13.0", key="gpu_archs") == [["9.0a"]]
    assert 'Did you mean "avx512"' in vbuild("list", "--variant=avx51", code=2).err
    project.configure(cuda={"13.0": {}}, default="avx512")
    assert (listed(vbuild), listed(vbuild, "--cuda=13.0")) == (["avx512"], ["cu130"])
    vbuild("render")
    groups = json.loads((project / "docker/docker-bake.json").read_text())["group"]
    assert groups["default"]["targets"] == ["avx512"]
    assert groups["cpu"]["targets"] == ["cpu-cp312-x86_64"]


def test_named_variants_can_stand_alone_and_have_a_list_of_torch(project, vbuild):
    variants = {"a_1": {"torch": ["2.9.1", "2.10.0"]}, "b": {}}
    project.configure(cuda={}, cpu=None, variants=variants)
    assert listed(vbuild, key="label") == ["a.1.torch2.9", "a.1.torch2.10"]


@pytest.mark.parametrize(
    ("variants", "said"),
    [
        ({"cpu": {}}, "would be the name of two variants"),
        ({"cu130-sm90": {}}, "would be labelled cu130, but are built for cpu"),
        ({"all": {}}, "a name that vbuild uses"),
        ({"a b": {}}, "letters and digits"),
        ({"a": {"gpu_archs": "9.0"}}, 'Remove it, or add "cuda"'),
        ({"a": {"cuda": "12.9", "gpu_archs": "11.0"}}, "variants.a.gpu_archs: nvcc 12.9 cannot"),
    ],
)
def test_a_variant_that_cannot_work_is_refused(variants, said, project, vbuild):
    project.configure(variants=variants)
    assert said in vbuild("list", code=2).err


def test_any_setting_can_differ_by_architecture(project):
    project.configure(
        cpu_archs=["x86_64", "aarch64"],
        cuda={},
        python={"amd64": ["3.12", "3.13"], "*": "3.11"},
        system_packages=["common"],
        env={"A": "1", "arm64": "a variable", "B": {"x86_64": "2"}, "aarch64": {"C": "3"}},
        wheel={"max_size_mb": {"aarch64": 5}},
        cpu={"system_packages": {"aarch64": ["own"]}, "image": {"user": {"x86_64": "root"}}},
    )
    intel, _, arm = targets = all_targets(load_manifest())
    assert [target.python for target in targets] == ["3.12", "3.13", "3.11"]
    assert intel.settings.env == {"A": "1", "arm64": "a variable", "B": "2"}
    assert arm.settings.env == {"A": "1", "arm64": "a variable", "C": "3"}
    assert [t.settings.system_packages for t in (intel, arm)] == [("common",), ("own",)]
    assert [t.settings.wheel.max_size_mb for t in (intel, arm)] == [None, 5]
    assert [t.images[0].settings.user for t in (intel, arm)] == ["root", "10001:10001"]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"python": {"x86_64": "3.12", "aarch46": "3.12"}}, "python.aarch46: is not a CPU arch"),
        ({"nvcc_threads": {"x86_64": 1, "arm64": "x"}}, "nvcc_threads.arm64: must be a whole"),
        ({"wheel": {"aarch64": {"strp": True}}}, "wheel.aarch64.strp: unknown key"),
        ({"rust": {"amd64": True, "x86_64": False}}, "names x86_64 a second time"),
    ],
)
def test_an_error_names_the_architecture_as_it_is_written(settings, said, project, vbuild):
    project.configure(**settings)
    assert said in vbuild("list", code=2).err
