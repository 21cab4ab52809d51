"""Each check that needs only the wheel, on a wheel that really has that fault."""

import io
import random
import shutil
import subprocess
import zipfile

import pytest

from tests.support.fuzz import fatbin_of, mangle_bytes
from vbuild.wheelcheck import archive as wheels
from vbuild.wheelcheck import fatbin

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs a compiler")
TAG = "manylinux_2_28_x86_64"


@pytest.fixture
def wheel(tmp_path):
    def make(source="int f() { return 1; }", *flags, tag=TAG, version="1.0"):
        folder = tmp_path / "tree"
        shutil.rmtree(folder, ignore_errors=True)
        (info := folder / f"mod-{version}.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: mod\nVersion: {version}\n")
        (info / "WHEEL").write_text(f"Wheel-Version: 1.0\nTag: py3-none-{tag}\n")
        (info / "RECORD").touch()
        compile_to(folder / "core.so", source, f"-L{tmp_path}", *flags)
        wheels.pack(folder, path := tmp_path / f"mod-{version}-py3-none-{tag}.whl", 315532800)
        return path

    return make


def compile_to(path, source, *flags):
    command = ["g++", "-shared", "-fPIC", "-o", path, "-xc++", "-", *flags]
    subprocess.run(command, input=source.encode(), check=True)


def problems(vbuild, path, *flags, code=1):
    (verdict,) = vbuild("audit", "--json", path, *flags, code=code).json["wheels"]
    return "\n".join(f"[{p['check']}] {p['message']}" for p in verdict["problems"])


def test_a_good_wheel(wheel, vbuild):
    assert vbuild("audit", wheel()).out.endswith(".whl: ok\n")


def test_a_newer_glibc_names_the_file_and_the_symbol(wheel, vbuild):
    path = wheel("#include <sys/random.h>\nlong f(void* p) { return getrandom(p, 1, 0); }")
    assert problems(vbuild, path, code=0) == ""
    found = problems(vbuild, path, "--manylinux=2014")
    assert "core.so" in found and "getrandom" in found and "GLIBC_2.25" in found
    assert "no policy" in vbuild("audit", path, "--manylinux=2_3", code=2).err


@pytest.mark.parametrize(
    ("version", "source"),
    [
        (
            "GLIBCXX_3.4.29",
            "namespace std { void __throw_bad_array_new_length(); }\n"
            "void f() { std::__throw_bad_array_new_length(); }",
        ),
        ("CXXABI_1.3.13", "#include <exception>\nvoid f() { auto p = std::current_exception(); }"),
    ],
    ids=["GLIBCXX", "CXXABI"],
)
def test_a_newer_libstdcxx(version, source, wheel, vbuild):
    assert version in problems(vbuild, wheel(source))


@pytest.mark.parametrize("tag", ["linux_x86_64", "any", "manylinux_2_28_s390x"])
def test_a_tag_that_is_not_true(tag, wheel, vbuild):
    assert problems(vbuild, wheel(tag=tag)).startswith("[tag]")


def test_a_renamed_or_edited_wheel(wheel, vbuild):
    path = wheel()
    assert "[metadata]" in problems(
        vbuild, shutil.copy(path, path.with_name(path.name.replace("1.0", "2.0")))
    )
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("added.py", "")
    assert "added.py" in problems(vbuild, path)


@pytest.mark.parametrize("kind", ["--disable-new-dtags", "--enable-new-dtags"])
def test_a_path_into_the_builder(kind, wheel, vbuild):
    found = problems(vbuild, wheel("", f"-Wl,{kind},-rpath,$ORIGIN/lib:/build/work"))
    assert found.startswith("[rpath]") and "/build/work" in found and "ORIGIN" not in found


@pytest.mark.parametrize(
    ("library", "outside"),
    [
        ("libcublas.so.99", True),
        ("libtorch_cpu.so", True),
        ("libgomp.so.1", False),
        ("libnuma.so.1", False),
    ],
)
def test_only_torchs_and_nvidias_libraries_stay_outside(library, outside, wheel, vbuild, tmp_path):
    compile_to(tmp_path / library, "void g() {}", f"-Wl,-soname,{library}")
    path = wheel("void g(); void f() { g(); }", f"-l:{library}")
    assert (library in problems(vbuild, path, code=int(not outside))) != outside
    assert problems(vbuild, path, f"--external-lib={library[:6]}*", code=0) == ""


def test_a_cuda_label_without_device_code(wheel, vbuild):
    assert "came out CPU-only" in problems(vbuild, wheel(version="1.0+cu129"))


@pytest.mark.parametrize("name", ["../outside", "/tmp/outside", "a/../../outside"])
def test_a_member_never_writes_outside(name, wheel, vbuild):
    with zipfile.ZipFile(path := wheel(), "a") as archive:
        archive.writestr(name, "")
    assert "lies outside the wheel" in problems(vbuild, path, code=2)


def test_what_is_no_wheel_or_unpacks_past_the_limit(wheel, vbuild, monkeypatch):
    path = wheel()
    monkeypatch.setattr(wheels, "MAX_UNPACKED_GIB", 1e-6)
    assert "more than the limit" in problems(vbuild, path, code=2)
    path.write_text("not a zip")
    assert "not a valid zip" in problems(vbuild, path, code=2)


def test_device_code_is_read_and_mangled_headers_do_no_harm():
    def read(data):
        return {
            fatbin.name_of(code) for code in fatbin.read_fatbins(io.BytesIO(data), 0, len(data))
        }

    data = fatbin_of((2, 80), (1, 90))
    assert read(data) == {"sm_80", "compute_90"}
    assert all(len(read(mangle_bytes(random.Random(seed), data))) <= 2 for seed in range(2000))
