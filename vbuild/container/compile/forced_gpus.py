"""For "force_gpu_archs", replace the GPUs in nvcc's arguments with those of the target."""

import os
import re
import shlex
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from vbuild.common.protocol.gpu import GpuArch, parse_list
from vbuild.container.compile.command_line import SOURCES
from vbuild.container.paths import SCRATCH

VARIABLE = "VBUILD_FORCED_GPUS"
# The start of the line that a failed compile prints. backend.py adds that line to the error.
FAILED = '"force_gpu_archs" gave '
_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_GENERATE = ("-gencode", "--generate-code")
_ARCH_AND_CODE = ("-arch", "--gpu-architecture", "-code", "--gpu-code")
_GPU_NAME = re.compile(r"(sm|lto|compute)_([3-9]\d[af]?|1\d\d[af]?)\b")
_FILE_OPTIONS = ("-optf", "--options-file")
# The word after one of these is another program's.
_PASSES_ON = re.compile(r"-X\w+|--(compiler|linker|archive|ptxas|nvlink)-options")
# With one of these, nvcc takes only one GPU.
_FOR_ONE_GPU = {
    *("-ptx", "--ptx", "-cubin", "--cubin", "-optix-ir", "--optix-ir", "-ltoir", "--ltoir"),
    *("-E", "--preprocess", "-M", "--generate-dependencies", "-MM"),
}
_ONLY_COMPILES = {
    "-c",
    "--compile",
    "-dc",
    "--device-c",
    "-dw",
    "--device-w",
    "-fatbin",
    "--fatbin",
    "-lib",
    "--lib",
}
# `-x cu` makes CUDA of any source.
_AS_CUDA = {"cu", "-x=cu", "--x=cu"}
# In a call that compiles, nvcc refuses these beside -gencode.
_LTO = {"-dlto", "--dlink-time-opt", "-lto", "--lto"}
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


@dataclass
class _Call:
    """What an nvcc call says, in its arguments, its files of options and its variables."""

    groups: list[str] = field(default_factory=lambda: [""])
    """The values of -arch and -code together, and then that of each -gencode."""
    words: set[str] = field(default_factory=set)
    """The other words that are meant for nvcc itself."""

    def take_gpus(self, arguments: Sequence[str], dropped: Collection[str] = ()) -> Iterator[str]:
        """Yield the other arguments."""
        words = iter(arguments)
        for word in words:
            option, _, value = word.partition("=")
            if option in _GENERATE:
                self.groups.append(value or next(words, ""))
            elif option in _ARCH_AND_CODE:
                self.groups[0] += f" {value or next(words, '')}"
            elif option in _FILE_OPTIONS:
                for name in (value or next(words, "")).split(","):
                    inner = []
                    with suppress(OSError, ValueError):
                        inner = shlex.split(Path(name).read_text())
                    rest = list(self.take_gpus(inner, dropped))
                    yield from (option, name) if rest == inner else rest
            elif _PASSES_ON.fullmatch(word):
                yield from (word, next(words, ""))
            elif word not in dropped:
                self.words.add(word)
                yield word

    @property
    def gpus(self) -> set[GpuArch]:
        """PTX beside its own GPU's code is only a fallback. A suffix is on `arch` or on `code`."""
        real, virtual = set[GpuArch](), set[GpuArch]()
        for group in self.groups:
            named = [(kind, GpuArch.parse(code)) for kind, code in _GPU_NAME.findall(group)]
            suffix = "".join(gpu.suffix for _, gpu in named)[:1]
            for kind, gpu in named:
                (virtual if kind == "compute" else real).add(gpu._replace(suffix=suffix))
        return real | {gpu for gpu in virtual if gpu[:2] not in {one[:2] for one in real}}


def force(arguments: list[str], env: dict[str, str]) -> tuple[list[str], str]:
    """Return the new arguments, and what to say if the call fails. This changes `env` too."""
    lists = {"": arguments, **{name: env[name].split() for name in _VARIABLES if name in env}}
    call = _Call()
    for words in lists.values():
        list(call.take_gpus(words))
    if not (gpus := _choose(own := call.gpus, parse_list(env[VARIABLE]))):
        return arguments, ""
    kinds = SOURCES if call.words & _AS_CUDA else ".cu"
    source = min((Path(word).name for word in call.words if word.endswith(kinds)), default="")
    named, dropped = " ".join(call.groups), _LTO if source else set()
    if call.words & _FOR_ONE_GPU:
        gpus, dropped = [min(own & {gpu._replace(ptx=False) for gpu in gpus} or gpus)], set()
        flags = [f"-arch=sm_{gpus[0].code}"]
    elif call.words & _ONLY_COMPILES and ("lto_" in named or call.words & dropped):
        flags = _flags(gpus, ["lto", *(["sm"] if "lto_" in named and "sm_" in named else [])])
    else:
        flags = _flags(gpus, ["sm"])
    if source == "CMakeCUDACompilerABI.cu":
        flags += ["-include", str(_FAKE_GPUS)]
    rest = {name: list(_Call().take_gpus(words, dropped)) for name, words in lists.items()}
    env.update({name: " ".join(words) for name, words in rest.items() if name})

    given, theirs = (" ".join(map(str, sorted(one))) for one in (gpus, own))
    is_new = not own.issuperset(gpu._replace(ptx=False) for gpu in gpus)
    why = f"{FAILED}{source or 'a link'} the GPUs {given}, where the project has {theirs or 'none'}"
    return [*flags, *rest[""]], f'{why}. If its code needs those, change "gpu_archs".' * is_new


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
        # Where the project has sm_90a, its code for that GPU may need the suffix.
        specific = [] if gpu.suffix else specific_for(gpu)
        chosen += [*specific, *([gpu] if gpu.ptx or not specific else [])]
    return list(dict.fromkeys(chosen))


def _flags(gpus: Sequence[GpuArch], kinds: Sequence[str]) -> list[str]:
    specific = {gpu[:2] for gpu in gpus if gpu.suffix}
    return [
        f"-gencode=arch=compute_{gpu.code},code={kind}_{gpu.code}"
        for gpu in gpus
        for kind in (*kinds, "compute")
        if (gpu.ptx if kind == "compute" else gpu.suffix or gpu[:2] not in specific)
    ]


def main() -> int:
    """`forced_gpus NVCC ARGUMENT...` takes the launcher's place in "before_build"."""
    env = dict(os.environ)
    arguments, why = force(sys.argv[2:], env)
    status = os.spawnve(os.P_WAIT, sys.argv[1], [sys.argv[1], *arguments], env)
    if status and why:
        print(why, file=sys.stderr)
    return status
