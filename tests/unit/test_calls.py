"""What is read from the compilers' arguments."""

import subprocess

import pytest

from vbuild.common.protocol.gpu import parse_list
from vbuild.common.wheelcheck.fatbin import name_of
from vbuild.container.compile import compilers
from vbuild.container.compile.calls import Calls, device_code, native_flags


@pytest.mark.parametrize(
    ("line", "flags"),
    [
        ("-O2 -march=native", ["-march=native"]),
        ("-march=native -march=x86-64-v3 -mtune=native", []),
        ("-Xcompiler=-fPIC,-mcpu=native", ["-mcpu=native"]),
        ("-arch=native -xHost", ["-arch=native", "-xHost"]),
        ("-DFLAGS_native -I/src/native", []),
    ],
)
def test_flags_for_the_builders_own_processor(line, flags):
    assert native_flags(line.split()) == flags


@pytest.mark.parametrize(
    ("line", "code"),
    [
        (
            "-gencode arch=compute_80,code=sm_80 -gencode=arch=compute_90a,code=sm_90a",
            "sm_80 sm_90a",
        ),
        ("--generate-code=arch=compute_120,code=[compute_120,sm_120]", "sm_120 compute_120"),
        ("-arch=sm_86", "sm_86 compute_86"),
        ("-arch compute_80 -code sm_80,sm_86", "sm_80 sm_86"),
        ("-O3", ""),
        ("-arch=all-major", None),
        ("--options-file flags.rsp", None),
    ],
)
def test_the_gpus_of_a_call_of_nvcc(line, code):
    found = device_code(line.split())
    assert (found if found is None else " ".join(map(name_of, sorted(found)))) == code


def test_only_the_first_call_that_ignores_a_gpu_warns_and_half_a_line_waits(tmp_path):
    said = []
    calls = Calls(tmp_path, tmp_path, parse_list("8.0 9.0"), said.append)
    call = f"{tmp_path}\0nvcc.real\0-arch=sm_80\0-L\0lib\0-c\0k.cu\n"
    (tmp_path / "one").write_text(call[:-3])
    calls.read_new()
    assert not said and not calls.has_compiled
    for name in ("one", "two"):
        (tmp_path / name).write_text(call)
    calls.read_new()
    (warning,) = said
    assert "k.cu for sm_80 compute_80, and not for 9.0" in warning
    assert calls.link_folders == {f"{tmp_path}/lib"}


@pytest.mark.parametrize(
    ("flags", "links", "native"),
    [
        ("--crate-type cdylib", True, []),
        ("--crate-type lib", False, []),
        ("--crate-type lib -Ctarget-cpu=native", False, ["target-cpu=native"]),
    ],
)
def test_rustc_counts_as_linking_the_library_that_it_makes(flags, links, native, tmp_path):
    """The linker runs inside rustc's slot, where the launcher does not see it."""
    script = compilers._RUSTC_WRAPPER.replace(str(compilers.CALLS), str(tmp_path))
    script = script.replace(f"{compilers.FOLDER}/slot", "true")
    subprocess.run(["sh", "-c", script, "sh", "rustc", "--emit=link", *flags.split()], check=True)
    seen = Calls(tmp_path, tmp_path, (), print)
    seen.read_new()
    assert (seen.has_linked_library, list(seen.native_flags)) == (links, native)


@pytest.mark.parametrize(
    ("start", "flags"), [("/bin/sh\0/usr/local/cuda/bin/nvcc", []), ("nvcc", ["-arch=native"])]
)
def test_only_the_flags_that_a_real_nvcc_gets_are_checked(start, flags, tmp_path):
    seen = Calls(tmp_path, tmp_path, (), print)
    seen.add_direct([f"/build/src\0{start}\0-arch=native\0-c\0a.cu"])
    assert list(seen.native_flags) == flags
