"""For "force_gpu_archs", replace the GPUs in nvcc's arguments with those of the target."""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from vbuild.common.protocol.gpu import GpuArch, parse_list
from vbuild.container.paths import SCRATCH

VARIABLE = "VBUILD_FORCED_GPUS"
# The start of the line that a failed compile prints. backend.py adds that line to the error.
FAILED = '"force_gpu_archs" gave '
_GPU_OPTIONS = ("-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code")
_FILE_OPTIONS = ("-optf", "--options-file")
# The word after one of these is another program's.
_PASSES_ON = re.compile(r"-X\w+|--(compiler|linker|archive|ptxas|nvlink)-options")
# With one of these, nvcc takes only one GPU.
_FOR_ONE_GPU = {
    *("-ptx", "--ptx", "-cubin", "--cubin", "-optix-ir", "--optix-ir", "-ltoir", "--ltoir"),
    *("-E", "--preprocess", "-M", "--generate-dependencies", "-MM"),
}
_LTO, _COMPILES = {"-dlto", "--dlink-time-opt"}, {"-c", "--compile", "-dc", "--device-c"}
_FAKE_GPUS = SCRATCH / "forced-gpus.h"


def prepare(env: dict[str, str], gpus: Sequence[GpuArch]) -> None:
    env[VARIABLE] = " ".join(map(str, gpus))
    # For CUDA_ARCHITECTURES `native`, CMake runs a program that must list a GPU.
    pairs = ", ".join(f"{{{gpu.major}, {gpu.minor}}}" for gpu in gpus)
    _FAKE_GPUS.write_text(
        f"static const int vbuild_gpus[][2] = {{{pairs}}};\n#undef cudaGetDeviceProperties\n"
        f"#define cudaGetDeviceCount(count) (*(count) = {len(gpus)}, cudaSuccess)\n"
        "#define cudaGetDeviceProperties(of, n) \\\n"
        "  ((of)->major = vbuild_gpus[n][0], (of)->minor = vbuild_gpus[n][1], cudaSuccess)\n"
    )


def force(arguments: list[str], env: dict[str, str]) -> tuple[list[str], str]:
    """Return the new arguments, and what to say if the call fails. This changes `env` too."""
    values: list[str] = []
    rest, variables = list(_without_gpus(arguments, values)), {}
    for name in env.keys() & {"NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"}:
        variables[name] = " ".join(_without_gpus(env[name].split(), values))
    named = " ".join(values)
    own = {GpuArch.parse(code) for code in re.findall(r"_([3-9]\d[af]?|1\d\d[af]?)\b", named)}
    if not (gpus := _choose(own, parse_list(env[VARIABLE]))):
        return arguments, ""
    env.update(variables)
    if _FOR_ONE_GPU.intersection(rest):
        gpus = [min(own & {gpu._replace(ptx=False) for gpu in gpus} or gpus)]
        flags = [f"-arch=sm_{gpus[0].code}"]
    elif _COMPILES.intersection(rest) and ("lto_" in named or _LTO.intersection(rest)):
        # nvcc refuses -dlto beside -gencode.
        rest = [word for word in rest if word not in _LTO]
        flags = _flags(gpus, ["lto", *(["sm"] if "lto_" in named and "sm_" in named else [])])
    else:
        flags = _flags(gpus, ["sm"])
    if any(word.endswith("CMakeCUDACompilerABI.cu") for word in rest):
        flags += ["-include", str(_FAKE_GPUS)]
    given, theirs = (" ".join(map(str, sorted(one))) for one in (gpus, own))
    is_new = not own.issuperset(gpu._replace(ptx=False) for gpu in gpus)
    source = next((Path(word).name for word in rest if word.endswith(".cu")), "this link")
    why = f"{FAILED}{source} the GPUs {given}, where the project has {theirs or 'none'}"
    return [*flags, *rest], f'{why}. If its code needs those, change "gpu_archs".' if is_new else ""


def _without_gpus(arguments: Sequence[str], values: list[str]) -> Iterator[str]:
    """Yield the other arguments, and add the value of each option for GPUs to `values`."""
    words = iter(arguments)
    for word in words:
        option, _, value = word.partition("=")
        if option in _GPU_OPTIONS:
            values.append(value or next(words, ""))
        elif option in _FILE_OPTIONS:
            for name in (value or next(words, "")).split(","):
                count, inner = len(values), []
                with suppress(OSError, ValueError):
                    inner = list(_without_gpus(shlex.split(Path(name).read_text()), values))
                yield from inner if len(values) > count else (option, name)
        else:
            yield word
            yield from [next(words, "")] if _PASSES_ON.fullmatch(word) else []


def _choose(own: set[GpuArch], asked: Sequence[GpuArch]) -> list[GpuArch]:
    """Return none for a file that is only for specific GPUs, if no such GPU is asked for.

    Such a file has instructions that other GPUs lack. It keeps its own, because the link needs it.
    """

    def specific_for(gpu: GpuArch) -> list[GpuArch]:
        of_family = (one for one in own if one.suffix == "f" and one.major == gpu.major)
        same = [one for one in own if one.suffix and one[:2] == gpu[:2]]
        return sorted(same or (one for one in of_family if one.minor <= gpu.minor))[-1:]

    if own and all(one.suffix for one in own):
        return list(dict.fromkeys(one for gpu in asked for one in specific_for(gpu)))
    chosen = []
    for gpu in asked:
        # Where the project has sm_90a and no sm_90, its code for that GPU needs the former.
        is_plain = gpu.suffix or gpu.ptx or GpuArch(*gpu[:2]) in own
        chosen += [gpu] if is_plain else specific_for(gpu) or [gpu]
    return list(dict.fromkeys(chosen))


def _flags(gpus: Sequence[GpuArch], kinds: Sequence[str]) -> list[str]:
    return [
        f"-gencode=arch=compute_{gpu.code},code={kind}_{gpu.code}"
        for gpu in gpus
        for kind in (*kinds, *(["compute"] if gpu.ptx else []))
    ]


def main() -> int:
    """`forced_gpus NVCC ARGUMENT...` takes the launcher's place in "before_build"."""
    env = dict(os.environ)
    arguments, why = force(sys.argv[2:], env)
    status = os.spawnve(os.P_WAIT, sys.argv[1], [sys.argv[1], *arguments], env)
    if status and why:
        print(why, file=sys.stderr)
    return status
