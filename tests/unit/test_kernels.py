"""`audit --kernels` and `--against`, on made-up device code. tests/real has nvcc's."""

import random
import sys
import zipfile

import pytest

from tests.support.fuzz import cubin_of, fatbin_of
from vbuild.common.wheelcheck import packing
from vbuild.core.kernels.listing import largest_parts
from vbuild.core.kernels.reading import readable_name
from vbuild.core.kernels.sizes import measure_wheel

PTX, CUBIN = 1, 2


def noise(count, seed=0):
    return random.Random(seed).randbytes(count)


@pytest.fixture
def wheel(tmp_path):
    def make(files, version="1.0"):
        (info := tmp_path / version / f"mod-{version}.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: mod\nVersion: {version}\n")
        (info / "WHEEL").write_text("Wheel-Version: 1.0\nTag: py3-none-any\n")
        (info / "RECORD").touch()
        for name, content in files.items():
            (info.parent / name).write_bytes(content)
        packing.pack(info.parent, path := tmp_path / f"mod-{version}-py3-none-any.whl", 315532800)
        return path

    return make


def cubins(kernels, codec=""):
    """`kernels` has each GPU's kernels, by symbol."""
    return fatbin_of(*((CUBIN, gpu, cubin_of(own)) for gpu, own in kernels.items()), codec=codec)


@pytest.mark.parametrize("codec", ["", "lz4", "zstd"])
def test_each_kernel_is_listed_with_its_gpus_and_its_size(codec, wheel, vbuild):
    ptx = b"\n.extern .entry far();\n.visible .entry small()\n{\n}\n.func helper()\n{\n}\n"
    code = cubins({80: {"small": b"1234", "large": noise(9000)}, 90: {"small": b"12"}}, codec)
    made = wheel({"a.fatbin": code + fatbin_of((PTX, 90, ptx), codec=codec)})
    (verdict,) = vbuild("audit", made, "--kernels", "--json").json["wheels"]
    assert [(one["name"], one["bytes_by_gpu"]) for one in verdict["kernels"]] == [
        ("large", {"sm_80": 9000}),
        ("small", {"sm_80": 4, "sm_90": 2, "compute_90": 28}),
    ]
    assert "8.8 KiB  sm_80                   large\n" in vbuild("audit", made, "--kernels").out
    assert "kernels" not in vbuild("audit", made, "--json").json["wheels"][0]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="there is no demangler")
@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_Z4fillIfEvPT_", "fill<float>(float*)"),
        (
            "_ZN33_GLOBAL__N__96e299c3_4_a_cu_plain6hiddenEPf",
            "(anonymous namespace)::hidden(float*)",
        ),
        ("_ZN3cub22CUB_300001_SM_800_12005EmptyIvEEvv", "cub::Empty<void>()"),
        ("_ZN6thrust23THRUST_200802_SM_800_NS1kEv", "thrust::k()"),
        ("__nv_static_6__ab_cd__Z4statPf", "stat(float*)"),
        ("_Znot_mangled", "_Znot_mangled"),
        ("f", "f"),
    ],
)
def test_a_name_is_the_same_in_every_build(symbol, name):
    assert readable_name(symbol) == name


def test_sizes_are_bytes_of_the_zipped_wheel_however_unevenly_it_zips(wheel, tmp_path):
    made = wheel({"a.fatbin": cubins({80: {"a": bytes(900_000)}, 90: {"b": noise(100_000)}})})
    zipped = {str(gpu): count for gpu, count in measure_wheel(made).by_gpu.items()}
    assert zipped["8.0"] < 2000 and zipped["9.0"] == pytest.approx(100_000, rel=0.01)
    with zipfile.ZipFile(made) as source, zipfile.ZipFile(tmp_path / "stored", "w") as stored:
        stored.writestr("a.fatbin", source.read("a.fatbin"))
    assert max(measure_wheel(tmp_path / "stored").by_gpu.values()) == pytest.approx(9e5, rel=0.01)


def test_against_names_a_kernel_that_lost_a_gpu_which_its_module_still_has(wheel, vbuild):
    all_three = {"kept": b"1", "lost": b"1", "grown": b"1"}
    old = wheel(
        {"a.fatbin": cubins({80: {**all_three, "gone": b"1"}, 86: all_three, 90: all_three})}
    )
    code = {80: {**all_three, "grown": bytes(5000), "new": b"1"}, 90: {"kept": b"1", "grown": b"1"}}
    new = wheel({"a.fatbin": cubins(code)}, "2.0")
    (verdict,) = vbuild("audit", new, "--against", old, "--json").json["wheels"]
    # Code for 8.0 runs on 8.6.
    assert [(one["kind"], one["what"]) for one in verdict["lost"]] == [
        ("device-code", "sm_86 in a.fatbin"),
        ("kernel", "gone"),
        ("kernel-gpu", "sm_90 in lost"),
    ]
    assert verdict["gained"] == [{"kind": "kernel", "what": "new"}]
    assert verdict["grown_kernels"] == [{"name": "grown", "old_bytes": 3, "bytes": 5001}]
    said = vbuild("audit", new, "--against", old).out
    assert "lost [kernel-gpu] sm_90 in lost\n" in said
    assert "grew [kernel] grown, from 3 B to 4.9 KiB" in said


def test_a_gpu_is_not_called_covered_by_a_stub_or_by_another_major_release(wheel, vbuild):
    code = {
        80: {"plain": noise(20_000, 1), "fp8": b"stub"},
        89: {"plain": noise(20_000, 2), "fp8": noise(30_000, 3)},
        90: {"plain": noise(20_000, 4)},
    }
    made = wheel({"a.fatbin": cubins(code)})
    (cure,) = vbuild("audit", made, "--kernels", "--json").json["wheels"][0]["cures"]
    assert cure.startswith("Save about 19.") and "leave 8.9 out" in cure
    assert "Keep it for 1 kernel with no such code, such as fp8." in cure


def test_only_the_same_code_counts_as_a_second_copy(wheel, vbuild):
    one, two = ({"twice": noise(20_000), "local": noise(9000, seed)} for seed in (1, 2))
    made = wheel({"a.fatbin": cubins({80: one}), "b.fatbin": cubins({80: two})})
    (cure,) = vbuild("audit", made, "--kernels", "--json").json["wheels"][0]["cures"]
    assert "one copy of 1 kernel, such as twice in a.fatbin, b.fatbin" in cure
    assert "unless the modules are alternatives" in cure


@pytest.mark.parametrize("files", ["aa", "ab"])
def test_a_loss_is_not_hidden_by_another_files_kernel_of_that_name(files, wheel, vbuild):
    both, one = cubins({80: {"k": b"1"}, 90: {"k": b"1"}}), cubins({80: {"k": b"1"}})

    def made(version, *parts):
        members = {f"{name}.fatbin": b"" for name in files}
        for name, part in zip(files, parts, strict=True):
            members[f"{name}.fatbin"] += part
        return wheel(members, version)

    old = made("1.0", both, both)
    assert "sm_90 in k\n" in vbuild("audit", made("2.0", both, one), "--against", old).out
    assert "[kernel" not in vbuild("audit", made("3.0", both, b""), "--against", old).out


def test_the_size_check_counts_a_templates_instances_together(wheel):
    instances = {f"many<{number}>()": noise(3000 + number, number) for number in range(3)}
    sizes = measure_wheel(wheel({"a.fatbin": cubins({80: {**instances, "one()": noise(6000, 9)}})}))
    names = [line.partition(": ")[2] for line in largest_parts(sizes)[2:]]
    assert names == ["many<2>(), and 2 more of that name", "one()"]


def test_damaged_code_is_named_and_the_rest_is_listed(wheel, vbuild):
    damaged = cubins({80: {"a": noise(99)}}, "zstd").replace(b"\x28\xb5\x2f\xfd", b"junk")
    made = wheel({"a.fatbin": damaged + cubins({90: {"\x1b[2Jb": b"1"}})})
    said = vbuild("audit", made, "--kernels").out
    assert "the sm_80 code at 0x50 in a.fatbin cannot be read" in said
    assert said.endswith("sm_90  b\n")
    made = wheel({"a.fatbin": cubins({80: {"a": b"1"}, 90: {"a": b"1"}})[:-40]}, "2.0")
    assert (
        "a.fatbin has a fatbin at 0x0 that is cut short" in vbuild("audit", made, "--kernels").out
    )
