"""Inspect the compiler calls that the launcher has logged."""

import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from vbuild.common.protocol.gpu import GpuArch
from vbuild.common.wheelcheck import fatbin
from vbuild.common.wheelcheck.findings import PASS_GPUS
from vbuild.container.compile.command_line import is_probe, is_question

_SOURCE = re.compile(r"[^-].*\.(c|cc|cpp|cxx|cu|f|f90)")
# The last -march or -mcpu is the one that counts. nvcc passes them on inside -Xcompiler.
_PROCESSOR = re.compile(r"(?<![\w-])(-march=|-mcpu=)([\w.-]+)")
_OTHER_NATIVE = re.compile(
    r"(?<![\w-])(-xHost|target-cpu=native|(-arch|--gpu-architecture)[= ]native)\b"
)
_GENERATE = re.compile(r"(?<!\S)(?:-gencode|--generate-code)[= ]\S*?code=(\S+)")
_ARCH = re.compile(r"(?<!\S)(?:-arch|--gpu-architecture)[= ](\S+)")
_CODE = re.compile(r"(?<!\S)(?:-code|--gpu-code)[= ](\S+)")
_MAKES_CODE = re.compile(r"(.*[-/])?(as|ld(\.\w+)?|collect2|ptxas|go|zig)")
_UNKNOWN_SOURCE = "some code"
_POLL_SECONDS = 0.2


def native_flags(arguments: Sequence[str]) -> list[str]:
    line = " ".join(arguments)
    last = dict(_PROCESSOR.findall(line))
    flags = [flag + value for flag, value in last.items() if value == "native"]
    return flags + [found[1] for found in _OTHER_NATIVE.finditer(line)]


def device_code(arguments: Sequence[str]) -> set[GpuArch] | None:
    """Return the GPU architectures that an nvcc call compiles for, or None if that is unclear."""
    line = " ".join(arguments)
    archs, codes = _ARCH.findall(line)[-1:], _CODE.findall(line)
    if any(arch.startswith("all") for arch in archs):
        return None
    # Without -code, -arch=sm_80 gives the cubin and the PTX.
    implied = [] if codes else [f"{arch},{arch.replace('sm_', 'compute_')}" for arch in archs]
    names = re.findall(
        r"(sm|lto|compute)_(\d{2,3}[af]?)", " ".join([*_GENERATE.findall(line), *codes, *implied])
    )
    if not names and re.search(r"(?<!\S)(--options-file|-optf)", line):
        return None
    return {GpuArch.parse(number)._replace(ptx=kind == "compute") for kind, number in names}


def _links_library(arguments: Sequence[str]) -> bool:
    """A response file may hold the flag."""
    return any(word in ("-shared", "--shared") or word.startswith("@") for word in arguments)


@dataclass
class Calls:
    folder: Path
    """It has a file for each call."""
    tree: Path
    gpus: Sequence[GpuArch]
    """The architectures that each nvcc call should compile for."""
    warn: Callable[[str], None]
    native_flags: dict[str, str] = field(default_factory=dict)
    link_folders: set[str] = field(default_factory=set)
    has_compiled: bool = False
    """This includes machine code made outside the launcher, as by gfortran or in "before_build"."""
    has_linked_library: bool = False
    _read: set[str] = field(default_factory=set)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Follow the calls while the backend runs, so that a warning appears early."""
        done = threading.Event()

        def poll() -> None:
            while self.gpus and not done.wait(_POLL_SECONDS + len(self._read) / 500):
                self.read_new()

        thread = threading.Thread(target=poll, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self.read_new()

    def read_new(self) -> None:
        for name in sorted({*os.listdir(self.folder)} - self._read):  # noqa: PTH208
            line, is_whole, _ = os.fsdecode((self.folder / name).read_bytes()).partition("\n")
            if is_whole:
                self._read.add(name)
                self.has_compiled = True
            if is_whole and line:
                folder, compiler, *arguments = line.split("\0")
                self._take(folder, compiler, arguments)

    def add_direct(self, commands: Iterable[str]) -> None:
        """Inspect the calls that the observer saw, and that the launcher did not."""
        for command in commands:
            folder, program, *arguments = command.split("\0")
            # The toolkit's `nvcc` is vbuild's script, which may give nvcc.real other GPUs.
            is_wrapper = program == "/bin/sh" and "".join(arguments[:1]).endswith("/nvcc")
            if not (is_wrapper or is_probe(folder, arguments) or is_question(arguments)):
                self.has_compiled |= bool(_MAKES_CODE.fullmatch(program))
                self.has_linked_library |= program in ("go", "zig") or _links_library(arguments)
                self._note_native_flags(self._source_of(folder, arguments), arguments)

    def _source_of(self, folder: str, arguments: list[str]) -> str:
        sources = [os.path.normpath(Path(folder, a)) for a in arguments if _SOURCE.fullmatch(a)]
        return sources[0].removeprefix(f"{self.tree}/") if sources else _UNKNOWN_SOURCE

    def _note_native_flags(self, source: str, arguments: list[str]) -> None:
        # The preprocessor makes no code. Projects run it to list the processor's features.
        for flag in [] if "-E" in arguments else native_flags(arguments):
            known = self.native_flags.get(flag, _UNKNOWN_SOURCE)
            named = [name for name in (source, known) if name != _UNKNOWN_SOURCE]
            self.native_flags[flag] = min(named, default=_UNKNOWN_SOURCE)

    def _take(self, folder: str, compiler: str, arguments: list[str]) -> None:
        source = self._source_of(folder, arguments)
        self._note_native_flags(source, arguments)
        self.has_linked_library |= _links_library(arguments)
        for argument, following in pairwise([*arguments, ""]):
            if argument.startswith("-L"):
                self.link_folders.add(os.path.normpath(Path(folder, argument[2:] or following)))
        if self.gpus and compiler.endswith("nvcc.real") and source.endswith(".cu"):
            self._check_gpus(source, device_code(arguments))

    def _check_gpus(self, source: str, code: set[GpuArch] | None) -> None:
        if code is None or not (missing := [g for g in self.gpus if not fatbin.covers(code, g)]):
            return
        self.gpus = ()
        made = " ".join(map(fatbin.name_of, sorted(code))) or "its default GPU"
        self.warn(
            f"nvcc compiles {source} for {made}, and not for {', '.join(map(str, missing))}\n"
            f"Unless other files cover those, the wheel will fail its checks. {PASS_GPUS}"
        )
