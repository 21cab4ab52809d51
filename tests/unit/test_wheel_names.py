import pytest
from packaging.version import Version

from vbuild.common.wheelcheck import nvidia
from vbuild.common.wheelcheck.labels import add_label, remove_label
from vbuild.common.wheelcheck.tags import installs_on


@pytest.mark.parametrize(
    ("version", "label", "labelled", "without"),
    [
        ("1.0", "cu129", "1.0+cu129", "1.0"),
        ("1.0+gabc", "", "1.0+gabc", "1.0+gabc"),
        ("1.0+9.gabc", "cu128.torch2.9", "1.0+9.gabc.cu128.torch2.9", "1.0+9.gabc"),
        ("1.0+9.gabc", "9", "1.0+9.gabc.9", "1.0+9.gabc"),
        ("1.0+cu129.abc", "cu129.torch2.9", "1.0+cu129.abc.torch2.9", "1.0+abc"),
        ("1.0+torch2.8", "torch2.9", "1.0+torch2.8.torch2.9", "1.0+torch2.8"),
        ("1!1.0RC1+Own-Name", "cpu", "1!1.0rc1+own.name.cpu", "1!1.0rc1+own.name"),
    ],
)
def test_a_label_is_added_and_removed_whole(version, label, labelled, without):
    assert add_label(Version(version), label) == labelled
    assert remove_label(Version(labelled), label) == without


@pytest.mark.parametrize(
    ("tag", "pythons"),
    [
        ("cp312-cp312-manylinux_2_28_x86_64", "3.12"),
        ("cp313-abi3-manylinux_2_28_x86_64", "3.13 3.14"),
        ("cp39-abi3-linux_x86_64", "3.9 3.12 3.13 3.14"),
        ("cp314-cp314t-manylinux_2_28_x86_64", "3.14t"),
        ("cp312-none-manylinux_2_28_x86_64", "3.12"),
        ("py313-none-any", "3.13 3.14 3.14t"),
        ("py2.py3-none-any", "3.9 3.12 3.13 3.14 3.14t"),
        ("cp312-cp312-manylinux_2_28_aarch64", ""),
    ],
)
def test_the_pythons_that_a_wheel_installs_on(tag, pythons):
    every = ("3.9", "3.12", "3.13", "3.14", "3.14t")
    assert [p for p in every if installs_on(f"a-1-{tag}.whl", p, "x86_64")] == pythons.split()


@pytest.mark.parametrize(
    ("linked", "cuda", "requirement", "folder"),
    [
        ("libcublas.so.12.9.1.4", "12.9.1", "nvidia-cublas-cu12>=12.9,<13", "nvidia/cublas/lib"),
        ("libcufft.so.12.0.0.61", "13.0.3", "nvidia-cufft>=12.0,<13", "nvidia/cu13/lib"),
        ("libcupti.so.2025.3.1", "13.0.3", "nvidia-cuda-cupti>=13.0,<14", "nvidia/cu13/lib"),
        ("libnccl.so.2", "13.0.3", "nvidia-nccl-cu13", "nvidia/nccl/lib"),
    ],
)
def test_the_wheel_of_each_nvidia_library(linked, cuda, requirement, folder):
    wheel = nvidia.wheel_for(linked, cuda)
    assert (nvidia.requirement(wheel, linked, cuda), wheel.folders[0]) == (requirement, folder)
