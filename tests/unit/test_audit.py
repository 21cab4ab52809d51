"""Each check that needs only the wheel, on a wheel that really has that fault."""

import io
import random
import re
import shutil
import subprocess
import zipfile

import pytest

from tests.support.fuzz import fatbin_of, mangle_bytes
from vbuild.common.protocol.gpu import GpuArch, parse_list
from vbuild.common.wheelcheck import archive as wheels
from vbuild.common.wheelcheck import fatbin, packing
from vbuild.common.wheelcheck.checks import Expected, check_wheel
from vbuild.common.wheelcheck.elf import read_binary
from vbuild.common.wheelcheck.findings import Mode, explain

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs a compiler")
TAG = "manylinux_2_28_x86_64"


@pytest.fixture
def wheel(tmp_path):
    def make(
        source="int f() { return 1; }",
        *flags,
        tag=TAG,
        version="1.0",
        name="mod",
        python="py3-none",
        at="core.so",
        requires=(),
        more=lambda folder: None,
    ):
        folder = tmp_path / "tree"
        shutil.rmtree(folder, ignore_errors=True)
        (info := folder / f"{name}-{version}.dist-info").mkdir(parents=True)
        headers = [
            f"Name: {name}",
            f"Version: {version}",
            *(f"Requires-Dist: {r}" for r in requires),
        ]
        (info / "METADATA").write_text("\n".join(["Metadata-Version: 2.1", *headers, ""]))
        (info / "WHEEL").write_text(f"Wheel-Version: 1.0\nTag: {python}-{tag}\n")
        (info / "RECORD").touch()
        compile_to(folder / at, source, f"-L{tmp_path}", *flags)
        more(folder)
        packing.pack(folder, path := tmp_path / f"{name}-{version}-{python}-{tag}.whl", 315532800)
        return path

    return make


def compile_to(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["g++", "-shared", "-fPIC", "-o", path, "-xc++", "-", *flags]
    subprocess.run(command, input=source.encode(), check=True)


def problems(vbuild, path, *flags, code=1, kind="problems"):
    (verdict,) = vbuild("audit", "--json", path, *flags, code=code).json["wheels"]
    # `audit` has no manifest, so no hint may name one of its keys.
    for found in (*verdict["problems"], *verdict["warnings"]):
        assert not re.search(r'"(wheel|env|manylinux|gpu_archs|assume_gpu)\b', found["hint"])
    return "\n".join(f"[{p['check']}] {p['message']}" for p in verdict[kind])


def warnings(vbuild, path):
    return problems(vbuild, path, code=0, kind="warnings")


@pytest.fixture
def linked(wheel, tmp_path):
    """A wheel whose module calls a function in a library of that name, which stays outside."""

    def make(library, *flags, symbol="g", **how):
        compile_to(tmp_path / library, f'extern "C" void {symbol}() {{}}', f"-Wl,-soname,{library}")
        source = f'extern "C" void {symbol}(); void f() {{ {symbol}(); }}'
        return wheel(source, f"-l:{library}", *flags, **how)

    return make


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
    for limit, value in (("MAX_UNPACKED_GIB", 1e-6), ("MAX_MEMBERS", 2)):
        with monkeypatch.context() as patch:
            patch.setattr(wheels, limit, value)
            assert "the limit" in problems(vbuild, path, code=2)
    path.write_text("not a zip")
    assert "not a valid zip" in problems(vbuild, path, code=2)


def test_device_code_is_read_and_mangled_headers_do_no_harm():
    def read(data):
        return {
            fatbin.name_of(one.gpu)
            for one in fatbin.read_fatbins(io.BytesIO(data), 0, len(data), [])
        }

    data = fatbin_of((2, 80), (1, 90))
    assert read(data) == {"sm_80", "compute_90"}
    assert all(len(read(mangle_bytes(random.Random(seed), data))) <= 2 for seed in range(2000))


def with_gpus(*entries):
    data = ",".join(map(str, fatbin_of(*entries)))
    return f'__attribute__((section(".nv_fatbin"), used)) static unsigned char code[] = {{{data}}};'


def test_each_module_is_reported_and_one_that_lacks_a_siblings_gpu_warns(wheel, vbuild):
    def sibling(folder):
        compile_to(folder / "old.so", with_gpus((2, 80), (1, 80)))
        compile_to(folder / "mod.libs/bundled.so", with_gpus((2, 75)))

    path = wheel(with_gpus((2, 80), (2, 90)), more=sibling)
    (warning,) = warnings(vbuild, path).splitlines()
    assert "old.so has no code for 9.0" in warning and "Its PTX does run on 9.0" in warning
    modules = vbuild("audit", "--json", path).json["wheels"][0]["modules"]
    assert modules[0] == {
        "path": "core.so",
        "bytes": modules[0]["bytes"],
        "device_code": ["sm_80", "sm_90"],
    }
    assert modules[0]["bytes"] > 1000 and "sm_80 compute_80" in vbuild("audit", path).out


def test_what_a_wheel_has_lost_and_gained(wheel, vbuild):
    old = wheel(
        with_gpus((2, 80), (2, 90)),
        more=lambda f: (f / "data.txt").touch(),
        requires=["Six (>=1) ; extra == 'a'"],
    )
    new = wheel(
        with_gpus((2, 80), (2, 100)), version="2.0", requires=["numpy", 'six>=1; extra == "a"']
    )
    (verdict,) = vbuild("audit", "--json", new, "--against", old).json["wheels"]
    lost, gained = (str(verdict[key]) for key in ("lost", "gained"))
    assert "data.txt" in lost and "sm_90" in lost and "sm_100" in gained and "numpy" in gained
    assert "dist-info" not in lost and "sm_80" not in lost + gained and "six" not in lost
    assert "nothing was lost or gained" in vbuild("audit", new, "--against", new).out


@pytest.mark.parametrize(
    ("symbol", "python", "at", "problem"),
    [
        ("PyLong_FromLong", "cp39", "core.abi3.so", None),
        ("PyType_GetName", "cp311", "core.abi3.so", None),
        ("PyType_GetName", "cp39", "core.abi3.so", "3.11"),
        ("PyCode_NewEmpty", "cp39", "core.abi3.so", "PyCode_NewEmpty"),
        ("PyLong_FromLong", "cp39", "core.cpython-312-x86_64-linux-gnu.so", "core.cpython-312"),
    ],
)
def test_an_abi3_module_loads_on_every_python_of_its_tag(
    symbol, python, at, problem, wheel, vbuild
):
    source = f'extern "C" {{ void {symbol}(); void PyInit_core() {{ {symbol}(); }} }}'
    found = problems(vbuild, wheel(source, python=f"{python}-abi3", at=at), code=int(bool(problem)))
    assert found.startswith("[abi3]") and problem in found if problem else not found


def test_what_loads_here_and_fails_elsewhere(wheel, vbuild):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12\n"
    lfs = wheel(more=lambda folder: (folder / "weights.bin").write_text(pointer))
    assert problems(vbuild, lfs).startswith("[lfs-pointer] weights.bin")
    assert problems(vbuild, wheel("", "-Wl,-z,execstack")).startswith("[exec-stack] core.so")
    assert problems(vbuild, wheel(version="0+unknown")).startswith("[version]")
    assert problems(vbuild, wheel(version="0.0.0")).startswith("[version]")


@pytest.mark.parametrize(
    ("at", "steps_up", "is_inside"),
    [
        ("mod/core.so", 4, True),
        ("mod/core.so", 5, False),
        ("mod-1.0.data/data/lib/core.so", 2, False),
    ],
)
def test_an_rpath_is_followed_in_the_installed_layout(at, steps_up, is_inside, wheel, vbuild):
    path = wheel("", f"-Wl,-rpath,$ORIGIN{'/..' * steps_up}/lib", at=at)
    assert (
        "outside the environment" in problems(vbuild, path, code=int(not is_inside))
    ) != is_inside


def test_a_weak_symbol_is_no_requirement(wheel, vbuild, tmp_path):
    compile_to(tmp_path / "libempty.so", "", "-nostdlib", "-Wl,-soname,libc.so.6")
    source = (
        'extern "C" {} void __cxa_thread_atexit_impl(); void f() {{ __cxa_thread_atexit_impl(); }}'
    )
    for attribute, code in (("__attribute__((weak))", 0), ("", 1)):
        flags = ("-nostdlib", "-Wl,--no-as-needed", "-lempty")
        path = wheel(source.format(attribute), *flags, tag="manylinux_2_17_x86_64")
        assert ("bans" in problems(vbuild, path, code=code)) == bool(code)


def test_only_a_real_copy_of_nvidias_library_is_refused(wheel, vbuild):
    assert not problems(vbuild, wheel(at="mod/libnccl_helper.so"), code=0)
    assert not problems(vbuild, wheel(at="nvidia/libnccl.so.2", name="nvidia_nccl_cu12"), code=0)
    assert not problems(vbuild, wheel(at="mod/libcupti.so.12"), code=0)
    assert "must stay outside" in problems(vbuild, wheel(at="mod/libnccl.so.2"))
    extra = wheel(at="mod.libs/libgomp-12345678.so.1", requires=["torch; extra == 'torch'"])
    assert not warnings(vbuild, extra)


def test_libgomp_stays_outside_only_where_torch_provides_it(linked, vbuild):
    assert not problems(vbuild, linked("libgomp.so.1", requires=["torch==2.9.1"]), code=0)
    for requirement in ("torch==2.4.1", "torch; extra == 'torch'"):
        assert "libgomp" in problems(vbuild, linked("libgomp.so.1", requires=[requirement]))


def test_nvidias_libraries_need_a_package_that_has_them(linked, vbuild):
    assert warnings(vbuild, linked("libcudart.so.13")).startswith("[cuda-libs]")
    assert not warnings(vbuild, linked("libcudart.so.13", requires=["nvidia-cuda-runtime"]))


@pytest.mark.parametrize(
    ("symbol", "requirement", "warns"),
    [
        ("_ZN3c105ErrorD1Ev", "torch", True),
        ("_ZN3c105ErrorD1Ev", "torch>=2.9", True),
        ("_ZN3c105ErrorD1Ev", "torch==2.9.*", False),
        ("aoti_torch_get_dim", "torch>=2.9", False),
    ],
)
def test_a_wheel_on_torchs_cxx_abi_must_pin_it(symbol, requirement, warns, linked, vbuild):
    path = linked("libtorch_cpu.so", symbol=symbol, requires=[requirement])
    assert warnings(vbuild, path).startswith("[torch-pin]") == warns


@pytest.mark.parametrize(("tail", "size"), [(b"", 0), (b"\0", 0), (b"\0data\0", 6)])
def test_only_data_after_a_binary_is_a_payload(tail, size, tmp_path):
    compile_to(path := tmp_path / "core.so", "")
    path.write_bytes(path.read_bytes() + tail)
    assert read_binary(path).payload_size == size


@pytest.mark.parametrize(
    ("found", "wanted", "is_covered"),
    [
        ("8.0", "8.6", True),
        ("8.6", "8.0", False),
        ("8.0", "9.0", False),
        ("9.0", "9.0a", False),
        ("9.0a", "9.0a", True),
        ("9.0", "9.0+PTX", False),
        ("9.0+PTX", "9.0", False),
        ("9.0 9.0+PTX", "9.0+PTX", True),
    ],
)
def test_which_device_code_covers_a_requested_gpu(found, wanted, is_covered):
    """In `found`, +PTX stands for the PTX alone."""
    assert fatbin.covers(parse_list(found), GpuArch.parse(wanted)) == is_covered


def test_a_command_must_find_the_wheels_own_library(wheel, vbuild):
    def add_command(folder):
        (scripts := folder / "mod-1.0.data/scripts").mkdir(parents=True)
        link = ["-nostartfiles", "-Wl,--no-as-needed", f"-L{folder}", "-l:core.so"]
        command = ["g++", "-o", scripts / "tool", "-xc++", "-", *link]
        subprocess.run(command, input=b'extern "C" void _start() {}', check=True)

    found = problems(vbuild, wheel(more=add_command))
    assert found.startswith("[rpath] the program mod-1.0.data/scripts/tool will not find core.so")


def test_the_tag_must_match_the_modules_the_wheel_file_and_the_manifest(wheel, vbuild):
    path = wheel(python="cp311-cp311", at="core.cpython-312-x86_64-linux-gnu.so")
    assert "is for cp312 alone, but the wheel's ABI is cp311" in problems(vbuild, path)
    renamed = shutil.copy(path, path.with_name(path.name.replace("cp311", "cp312")))
    assert problems(vbuild, renamed).startswith("[tag] WHEEL has other tags")
    findings = check_wheel(path, Expected(abi="abi3"), Mode.OWN_DOCKERFILE)[1]
    assert '"wheel.abi" says abi3' in str(findings.problems)
    assert "holds no binary" in problems(vbuild, wheel(more=lambda f: (f / "core.so").unlink()))


def test_a_cuda_runtime_of_another_major_release(linked, vbuild):
    path = linked("libcudart.so.13", version="1.0+cu129")
    assert "needs libcudart.so.13, but the variant is CUDA 12" in problems(vbuild, path)


def test_a_comparison_has_tags_outside_libraries_and_sizes(wheel, linked, vbuild):
    old = wheel("char table[100000] = {1};", python="cp311-cp311")
    new = linked("libcudart.so.13", python="cp312-cp312")
    (verdict,) = vbuild("audit", "--json", new, "--against", old).json["wheels"]
    assert "cp311" in str(verdict["lost"]) and "libcudart.so.13" in str(verdict["gained"])
    (resized,) = verdict["resized"]
    assert resized["path"] == "core.so" and resized["old_bytes"] > 100_000 > resized["bytes"]


def shipping(files):
    def write(folder):
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)

    return write


@pytest.mark.parametrize(
    ("at", "flags", "name", "is_refused"),
    [
        ("mod/libstdc++.so.6", [], "mod", True),
        ("mod/libown.so", ["-Wl,-soname,libgcc_s.so.1"], "mod", True),
        ("mod.libs/libibverbs-0123abcd.so.1.14", [], "mod", True),
        ("mod/libmpi.so.40", [], "mpi_tools", True),
        ("mod/libmpi.so.12", [], "mpich", False),
        ("mod/libmpir.so", [], "mod", False),
    ],
)
def test_a_library_that_must_be_the_machines_own(at, flags, name, is_refused, wheel, vbuild):
    found = problems(vbuild, wheel("", *flags, at=at, name=name), code=int(is_refused))
    assert found.startswith(f"[libraries] {at} is in the wheel") == is_refused


def test_a_library_that_loads_drivers_must_be_left_to_users_by_name(linked, vbuild):
    path = linked("libibverbs.so.1")
    assert "loads the machine's drivers" in warnings(vbuild, path)
    assert "external_libs" in explain(
        check_wheel(path, Expected(), Mode.OWN_DOCKERFILE)[1].problems
    )
    declared = Expected(external_libs=["libibverbs*"])
    assert not check_wheel(path, declared, Mode.OWN_DOCKERFILE)[1].problems


def test_a_requirement_may_bring_a_library(linked, vbuild):
    assert not warnings(vbuild, linked("librapids_logger.so", requires=["rapids-logger"]))
    assert not warnings(vbuild, linked("libkvikio.so", requires=["libkvikio-cu12==25.*"]))
    path = linked("librmm.so", requires=["pylibcudf-cu12"])
    assert "one of its requirements must bring" in warnings(vbuild, path)
    assert check_wheel(path, Expected(), Mode.OWN_DOCKERFILE)[1].problems
    assert "--external-lib" in vbuild("audit", linked("librmm.so"), code=1).out


def test_a_library_that_is_linked_by_its_path(wheel, vbuild, tmp_path):
    compile_to(library := tmp_path / "libengine.so", "")
    path = wheel("", "-xnone", "-Wl,--no-as-needed", library)
    assert "has no SONAME" in vbuild("audit", path, code=1).out


@pytest.mark.parametrize("pin_is_off", [False, True])
def test_an_own_dockerfiles_wheel_must_pin_torch_unless_the_manifest_says_not(pin_is_off, linked):
    path = linked("libtorch_cpu.so", symbol="_ZN3c105ErrorD1Ev", requires=["torch"])
    findings = check_wheel(path, Expected(any_torch=pin_is_off), Mode.OWN_DOCKERFILE)[1]
    assert ('add "torch-pin" to "wheel.allow"' in explain(findings.problems)) != pin_is_off


def test_a_program_must_be_executable(wheel, vbuild):
    def add_programs(folder):
        shipping({"mod/bin/run": "#!/bin/sh\n", "mod/bin/module.py": "#!/usr/bin/python\n"})(folder)
        command = ["g++", "-o", folder / "mod/tool", "-xc++", "-", "-nostdlib", "-static-pie"]
        subprocess.run(command, input=b'extern "C" void _start() {}', check=True)
        (folder / "mod/tool").chmod(0o644)

    assert problems(vbuild, wheel(more=add_programs)).splitlines() == [
        f"[exec-bit] mod/{name} is a program, but is not executable" for name in ("bin/run", "tool")
    ]


@pytest.mark.parametrize(
    ("name", "text", "path"),
    [
        ("mod.pc", "prefix=/tmp/tmpab12/wheel/platlib\n", "/tmp/tmpab12/wheel/platlib"),
        ("mod.pc", "Cflags: -I/project/include\n", "/project/include"),
        ("modTargets.cmake", 'LIBRARIES "m;/opt/rh/x/libq.so"', "/opt/rh/x/libq.so"),
        ("paths.cmake", 'set(TORCH "/opt/venv/lib/torch")', "/opt/venv/lib/torch"),
        ("mod.pc", "prefix=${pcfiledir}/../..\nLibs: -L${prefix}/build/lib\n", None),
        ("modConfig.cmake", "# Made in /build/work\nset(A ${_IMPORT_PREFIX}/tmp/a)", None),
        ("FindThing.cmake", "find_path(A a.h PATHS /opt/conda/include /home/thing)", None),
    ],
)
def test_a_file_for_other_builds_names_no_path_of_the_builder(name, text, path, wheel, vbuild):
    found = problems(vbuild, wheel(more=shipping({f"mod/{name}": text})), code=int(bool(path)))
    assert found.startswith(f"[builder-paths] mod/{name} names {path},") if path else not found


@pytest.mark.parametrize(
    ("target", "requires", "is_there"),
    [
        ("mod.cli:main", [], True),
        ("core:main", [], True),
        ("mod.tools.cli:main", ["click"], False),
        ("other:main", [], False),
        ("other:main", ["other"], True),
    ],
)
def test_an_entry_points_module_must_be_shipped(target, requires, is_there, wheel, vbuild):
    files = {"mod/__init__.py": "", "mod/cli.py": ""}
    files["mod-1.0.dist-info/entry_points.txt"] = f"[console_scripts]\ntool = {target}\n"
    found = problems(vbuild, wheel(more=shipping(files), requires=requires), code=int(not is_there))
    assert found.startswith("[entry-points] the entry point tool") != is_there


# The headers and the notes are those that nvcc 12.9 and 13.0 write.
@pytest.mark.parametrize(
    ("abi", "flags", "note", "name"),
    [
        (7, 0x5A055A, b"", "sm_90"),
        (7, 0x5A0D5A, b"", "sm_90a"),
        (8, 0x600640A, b"", "sm_100a"),
        (8, 0x6005A04, b"ptxas\0-arch sm_90 -m 64 ", "sm_90"),
        (8, 0x6005A04, b"ptxas\0-arch sm_90a -m 64 ", "sm_90a"),
        (8, 0x6006402, b"ptxas\0-arch sm_100f -m 64 ", "sm_100f"),
    ],
)
def test_a_cubins_suffix(abi, flags, note, name):
    assert fatbin.name_of(fatbin.read_cubin(abi, flags, note)) == name
