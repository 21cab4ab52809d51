"""Send a compiler's call through ccache: `launcher.py COMPILER ARGUMENT...`.

This starts for each compile, so it imports next to nothing.
"""

import os
import sys
import zlib

_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".s", ".S")
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT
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
        arguments = [_aliased(argument, path, short) for argument in arguments]
    if not any(a in _WRITES_DEPENDENCIES or a.startswith("-Wp,-M") for a in arguments):
        arguments += ["-MD", "-MF", depfile]
    return arguments


def _aliased(argument: str, path: str, short: str) -> str:
    """Only where a path starts: CMake names an object after the whole path of its source."""
    flag, found, rest = argument.partition(path)
    starts = not flag or (flag[0] == "-" and "/" not in flag and not flag.startswith("-D"))
    return flag + short + rest if found and starts else argument


def search_folders(arguments: list[str]) -> list[str]:
    """Where this compile looks for headers, by its arguments: beside its source too."""
    folders = [path.rpartition("/")[0] or "." for path in arguments if path.endswith(_SOURCES)]
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=True):
        for flag in ("-I", "-isystem", "-iquote", "--include-path"):
            if argument.startswith(flag):
                folders.append(argument[len(flag) :].lstrip("=") or following)
    return [os.path.realpath(folder) + "/" for folder in dict.fromkeys(folders)]


def shadows(headers: list[str], own: list[str], outside: list[str]) -> list[str]:
    """The project's headers that an `#include` could find in place of one from outside it."""
    tops = {name for folder in outside for name in _listing(folder)}
    found = []
    for folder in own:
        for path in headers:
            if path.startswith(folder):
                name = path[len(folder) :]
                beside = name.rpartition("/")[2] in tops
                if beside or (
                    name.partition("/")[0] in tops
                    and any(os.access(f"{other}/{name}", os.R_OK) for other in outside)
                ):
                    found.append(path)
    return found


def _listing(folder: str) -> list[str]:
    try:
        return [entry.name for entry in os.scandir(folder)]
    except OSError:
        return []


def rivals(folders: list[str], namesakes: list[str]) -> list[str]:
    """The project's headers that compete with each other for one `#include`."""
    includes: dict[str, set[str]] = {}
    for path in namesakes:
        for folder in folders:
            if path.startswith(folder):
                includes.setdefault(path[len(folder) - 1 :], set())
    for path in namesakes:
        for start in (at for at, letter in enumerate(path) if letter == "/"):
            includes.get(path[start:], set()).add(path)
    return sorted({path for paths in includes.values() if len(paths) > 1 for path in paths})


def _read(path: str) -> str:
    try:
        file = os.open(path, os.O_RDONLY)
    except OSError:
        return ""
    return os.fsdecode(os.read(file, os.fstat(file).st_size))


def _namespace(arguments: list[str], env: dict[str, str]) -> str:
    """A part of ccache's key, for the headers that a compile may look for and not read."""
    headers, namesakes, probed, probes, system = (
        _read(f"{env['VBUILD_SCRATCH']}/{name}").splitlines()
        for name in ("headers", "namesakes", "probed", "probes", "system")
    )
    folders = search_folders(arguments)
    own = [folder for folder in folders if folder.startswith(env["VBUILD_TREE"])]
    outside = [*(folder for folder in folders if folder not in own), *system]
    paths = sorted({*rivals(folders, namesakes), *shadows(headers, own, outside), *probed})
    flags = [env.get(f"NVCC_{name}", "") for name in ("PREPEND_FLAGS", "APPEND_FLAGS", "CCBIN")]
    found = [name for name in probes if any(os.access(f"{f}/{name}", os.R_OK) for f in folders)]
    return _hash([*paths, *found, *flags])


def _hash(words: list[str]) -> str:
    return str(zlib.crc32(os.fsencode("\n".join(words))))


def _note(scratch: str, compiler: str, arguments: list[str], env: dict[str, str]) -> None:
    """Write down a call that calls.py wants to see. One write keeps the line whole."""
    is_nvcc = compiler.endswith("nvcc.real")
    if is_nvcc or any("native" in a or "Host" in a or a.startswith("-L") for a in arguments):
        before, after = (
            env.get(f"NVCC_{n}_FLAGS", "") if is_nvcc else "" for n in ("PREPEND", "APPEND")
        )
        words = [os.path.realpath("."), compiler, *before.split(), *arguments, *after.split()]
        line = "\0".join(words).replace("\n", " ") + "\n"
        os.write(os.open(f"{scratch}/calls", _APPEND), os.fsencode(line))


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
        _note(scratch, compiler, arguments, env)
    sources = [os.path.realpath(path) for path in arguments if path.endswith(_SOURCES)]
    seeded = any("-frandom-seed" in argument for argument in arguments)
    if (
        compiler.endswith("nvcc.real")
        and env["VBUILD_NVCC_SEED"]
        and len(sources) == 1
        and not seeded
    ):
        # Or its process id would be in the names of kernels, which `strip` leaves alone.
        defines = [argument for argument in arguments if argument.startswith("-D")]
        arguments.append(f"--frandom-seed={_hash([*sources, *defines])}")
    if trial or not _COMPILES.intersection(arguments):
        os.execve(slot, [slot, compiler, *arguments], env)
    if env["VBUILD_EMBEDS"] or any(".incbin" in _read(path) for path in sources):
        os.write(os.open(env["CCACHE_STATSLOG"], _APPEND), b"an_incbin_directive\n")
        os.execve(slot, [slot, compiler, *arguments], env)
    env["CCACHE_NAMESPACE"] = _namespace(arguments, env)
    if compiler.endswith("nvcc.real"):
        env["CCACHE_COMPILERTYPE"] = "nvcc"
    arguments = cacheable(arguments, env["VBUILD_ALIASES"].split(), f"{scratch}/{os.getpid()}.d")
    # ccache may run nvcc, which runs gcc, which must not come back here.
    del env["VBUILD_LAUNCHER"]
    os.execve(env["VBUILD_CCACHE"], ["ccache", compiler, *arguments], env)


if __name__ == "__main__":
    main()
