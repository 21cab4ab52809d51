"""Send a compiler's call through ccache: `launcher.py COMPILER ARGUMENT...`.

This starts for each compile, so it imports next to nothing.
"""

import os
import sys
import zlib

_COMPILES = {"-c", "--compile", "-dc", "--device-c"}
_QUESTIONS = ("--version", "-dump", "-print-", "--print-", "--help", "--list-gpu")
_WRITES_DEPENDENCIES = {"-MD", "--generate-dependencies-with-compile"}
_ALL_HEADERS = {
    "-MMD": "-MD",
    "--generate-nonsystem-dependencies-with-compile": "--generate-dependencies-with-compile",
}
# Where CMake and meson try the compiler out, in folders with random names.
_TRIALS = ("/CMakeScratch/", "/CMakeTmp", "/CompilerId", "/meson-private/")


def cacheable(arguments: list[str], aliases: list[str], depfile: str) -> list[str]:
    """A compile's arguments, made fit for ccache's depend mode.

    ccache's other mode hashes `nvcc -E`, which shows one GPU's pass alone: an edit to host code
    or to another GPU's code under `#if __CUDA_ARCH__` would get the old object. Depend mode
    hashes the files themselves, and needs the compiler to list them all. It hashes the command
    too, so each Python's folders get one name, and what does not include them is shared.
    """
    arguments = [_ALL_HEADERS.get(argument, argument) for argument in arguments]
    for alias in aliases:
        short, _, path = alias.partition("=")
        arguments = [a if a.startswith("-D") else a.replace(path, short) for a in arguments]
    if not any(a in _WRITES_DEPENDENCIES or a.startswith("-Wp,-M") for a in arguments):
        arguments += ["-MD", "-MF", depfile]
    return arguments


def rivals(arguments: list[str], namesakes: list[str]) -> list[str]:
    """The project's headers that compete for one `#include` in this compile.

    ccache remembers the headers that were read, not those that were looked for. So it would not
    notice a new one that comes first in the search, unless the rivals are in its key.
    """
    folders = []
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=True):
        for flag in ("-I", "-isystem", "-iquote", "--include-path"):
            if argument.startswith(flag):
                folder = argument[len(flag) :].lstrip("=") or following
                folders.append(os.path.realpath(folder) + "/")
    includes: dict[str, set[str]] = {}
    for path in namesakes:
        for folder in folders:
            if path.startswith(folder):
                includes.setdefault(path[len(folder) - 1 :], set())
    for path in namesakes:
        for start in (at for at, letter in enumerate(path) if letter == "/"):
            includes.get(path[start:], set()).add(path)
    return sorted({path for paths in includes.values() if len(paths) > 1 for path in paths})


def _read_lines(path: str) -> list[str]:
    file = os.open(path, os.O_RDONLY)
    return os.fsdecode(os.read(file, os.fstat(file).st_size)).splitlines()


def main() -> None:
    compiler, *arguments = sys.argv[1:]
    env = dict(os.environ)
    scratch = env["VBUILD_SCRATCH"]
    slot = f"{scratch}/slot"
    # So that __DATE__ and __TIME__ are the same in a cached object and in a new one.
    env["SOURCE_DATE_EPOCH"] = "315532800"
    if len(arguments) < 2 or any(argument.startswith(_QUESTIONS) for argument in arguments):
        del env["VBUILD_LAUNCHER"]
        os.execve(compiler, [compiler, *arguments], env)
    place = " ".join([os.path.realpath(".") + "/", *arguments])
    trial = any(folder in place for folder in _TRIALS)
    if not trial:
        os.close(os.open(f"{scratch}/called", os.O_CREAT))
    if trial or not _COMPILES.intersection(arguments):
        os.execve(slot, [slot, compiler, *arguments], env)
    competing = "\n".join(rivals(arguments, _read_lines(f"{scratch}/namesakes")))
    flags = "".join(env.get(f"NVCC_{n}", "") for n in ("PREPEND_FLAGS", "APPEND_FLAGS", "CCBIN"))
    env["CCACHE_NAMESPACE"] = f"{zlib.crc32(os.fsencode(competing + flags)):x}"
    if compiler.endswith("nvcc.real"):
        env["CCACHE_COMPILERTYPE"] = "nvcc"
    arguments = cacheable(arguments, env["VBUILD_ALIASES"].split(), f"{scratch}/{os.getpid()}.d")
    # ccache may run nvcc, which runs gcc, which must not come back here.
    del env["VBUILD_LAUNCHER"]
    os.execve(env["VBUILD_CCACHE"], ["ccache", compiler, *arguments], env)


if __name__ == "__main__":
    main()
