"""What "force_gpu_archs" makes of nvcc's arguments. tests/real gives them to nvcc."""

import re

import pytest

from vbuild.container.compile.forced_gpus import VARIABLE, force


def gencode(*codes):
    return " ".join(f"-gencode arch=compute_{code},code=sm_{code}" for code in codes)


@pytest.mark.parametrize(
    ("given", "asked", "wanted"),
    [
        (f"-c {gencode(75, 80, 90)}", "8.9", "-c sm_89"),
        ("-c", "8.0 12.0+PTX", "-c sm_80 sm_120 compute_120"),
        ("-c -arch sm_60 -code=sm_60,compute_60", "8.0", "-c sm_80"),
        ("-c --gpu-architecture=native", "8.0", "-c sm_80"),
        ("-dlink --generate-code=arch=compute_89,code=[compute_89,sm_89]", "8.0", "-dlink sm_80"),
        ("-c -Xptxas -arch=sm_70 -arch=all", "8.0", "-c -Xptxas -arch=sm_70 sm_80"),
        # A file for specific GPUs is never given others.
        (f"-c {gencode('90a', '100a')}", "8.0 9.0", "-c sm_90a"),
        (f"-c {gencode('100f')}", "10.3 12.0", "-c sm_100f"),
        ("-c -arch=sm_90a", "8.0", "-c -arch=sm_90a"),
        (f"-c {gencode(80, '90a')}", "8.6 9.0", "-c sm_86 sm_90a"),
        ("-c -gencode=arch=compute_100f,code=sm_100", "8.0", "-c sm_100"),
        (f"-c {gencode('90a')} -gencode=arch=compute_90,code=compute_90", "8.0 9.0", "-c sm_90a"),
        (f"-c {gencode(80, 90, '90a')}", "9.0+PTX", "-c sm_90a compute_90"),
        (f"-c {gencode(80)} -gencode=arch=compute_90a,code=compute_90a", "9.0", "-c sm_90a"),
        (f"-c {gencode('90a')} -gencode=arch=compute_80,code=compute_80", "8.9", "-c sm_89"),
        ("-x cu -dc a.cpp -dlto -arch=sm_70", "8.0", "-x cu -dc a.cpp lto_80"),
        ("-dw a.cu -dlto -arch=sm_70", "8.0 9.0", "-dw a.cu lto_80 lto_90"),
        ("-shared a.cu -lto -arch=sm_70", "8.0", "-shared a.cu sm_80"),
        ("-shared -Xlinker -M", "8.0 9.0", "-shared -Xlinker -M sm_80 sm_90"),
        ("-dlink -dlto -arch=sm_70", "8.0", "-dlink -dlto sm_80"),
        ("-ptx -arch=compute_52", "9.0 8.0", "-arch=sm_80 -ptx"),
        ("-cubin -arch=sm_90", "8.0 9.0", "-arch=sm_90 -cubin"),
    ],
)
def test_each_call_gets_the_gpus(given, asked, wanted):
    arguments, _ = force(given.split(), {VARIABLE: asked})
    short = [re.sub(r"-gencode=arch=\w+,code=", "", word) for word in arguments]
    assert sorted(short) == sorted(wanted.split())


def test_flags_in_a_file_or_a_variable_are_replaced_too(tmp_path):
    (flags := tmp_path / "flags").write_text("-O3 -arch=sm_70 '-DA=b c'")
    (includes := tmp_path / "includes").write_text("-Ia")
    env = {VARIABLE: "8.0", "NVCC_APPEND_FLAGS": f"-lineinfo {gencode(90)}"}
    arguments, why = force(["-optf", f"{flags},{includes}", "csrc/a.cu"], env)
    assert arguments[1:] == ["-O3", "-DA=b c", "-optf", str(includes), "csrc/a.cu"]
    assert env["NVCC_APPEND_FLAGS"] == "-lineinfo"
    assert "gave a.cu the GPUs 8.0, where the project has 7.0 9.0" in why
    assert force(gencode(80, 90).split(), env)[1] == ""
