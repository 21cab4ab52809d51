"""Targets held against what the catalog knows of torch."""

import pytest

from tests.support.catalog import differences, published
from vbuild.container.compile.toolchain import check_gcc_version
from vbuild.container.reporting import StepError
from vbuild.core.jobs.projects import open_project
from vbuild.core.manifest import catalog, load_manifest
from vbuild.core.plan import all_targets
from vbuild.core.render.settings import target_settings


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"torch": "2.15.0", "cuda": {"13.4": {}}}, None),
        ({"torch": "2.15.0", "cuda": {"13.0": {}}}, "torch 2.15.0 for CUDA 13.0"),
        ({"torch": "2.9.1", "python": ["3.9"]}, "cu129-cp39-x86_64 cannot be built"),
        ({"torch": "2.9.1", "python": ["3.9", "3.12"], "exclude": ["*-cp39-*"]}, None),
        ({"torch": "2.8.0", "cuda": {"12.8": {}}, "cpu_archs": "aarch64"}, "12.8 on aarch64"),
    ],
)
def test_a_target_that_torch_has_no_build_for(settings, warning, project, vbuild):
    project.configure(**settings)
    said = vbuild("list").err
    assert warning in said if warning else not said


@pytest.mark.parametrize(
    ("torch", "too_old", "oldest"),
    [("2.9.1", "8.5.0", "9.1.0"), ("2.13.0", "11.2.1", "11.3.0"), ("2.99.0", "11.2.1", "13.1.0")],
)
def test_the_gcc_floor_is_that_of_the_variants_torch(torch, too_old, oldest, project):
    manifest = load_manifest(project.configure(torch=torch).root)
    settings = target_settings(manifest, open_project(manifest), all_targets(manifest)[0]).toolchain
    check_gcc_version(oldest, settings)
    with pytest.raises(StepError, match=f"torch {torch} needs"):
        check_gcc_version(too_old, settings)


def test_the_catalog_is_compared_with_a_list_of_wheels():
    names = [
        f"torch-{row.version}-cp{tag.rstrip('t')}-cp{tag}-manylinux_2_28_{arch}.whl"
        for row in catalog.TORCH.values()
        for arch in ("x86_64", "aarch64")
        for tag in (python.replace(".", "") for python in row.pythons(arch))
    ]
    assert not list(differences(published(names)))
    changed = [*names[:-1], "torch-3.0.0-cp315-cp315-manylinux_2_28_x86_64.whl"]
    lacking, newer = differences(published(changed))
    assert "on aarch64" in lacking and "PyPI has torch 3.0.0" in newer


def test_every_cuda_release_has_its_driver():
    assert catalog.CUDA.keys() <= catalog.DRIVERS.keys()
    assert [catalog.DRIVERS[release] for release in ("13.3", "13.4", "13.5")] == [610, 615, 620]


def test_cuda_13_5_needs_only_a_builder_image_and_its_gpus_are_checked(project, vbuild):
    project.configure(cuda={"13.5": {}})
    assert "no builder for CUDA 13.5" in vbuild("list", code=2).err
    own = {"builder_image": "ours/builder:13.5"}
    project.configure(cuda={"13.5": {**own, "gpu_archs": "10.7f"}})
    assert not vbuild("list").err
    target = next(t for t in all_targets(load_manifest(project.root)) if t.variant.cuda)
    assert target.runtime_image == "nvidia/cuda:13.5.0-base-ubuntu24.04"
    project.configure(cuda={"13.5": {**own, "gpu_archs": "7.0"}})
    assert "nvcc 13.5 cannot compile for 7.0" in vbuild("list", code=2).err
