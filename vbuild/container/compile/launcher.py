"""Send a compiler's call through ccache: `launcher COMPILER ARGUMENT...`.

This program starts for each compile, so it imports as little as it can.
"""

import marshal
import os
import sys
import zlib

from vbuild.container.compile import object_inputs
from vbuild.container.compile.command_line import (
    COMPILES,
    SOURCES,
    default_depfile,
    depfile_of,
    is_probe,
    is_question,
    output_of,
)
from vbuild.container.observe import trace

# The line added to ccache's statistics for a hit that object_inputs.py has rejected.
OUTDATED_HIT = "outdated_hit"
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT
# Shells, build tools and vbuild set these, and no compiler takes flags from them.
_NO_FLAGS = (
    *("_=", "PWD=", "OLDPWD=", "SHLVL=", "MAKEFLAGS=", "MFLAGS=", "MAKELEVEL=", "CARGO_MAKEFLAGS="),
    *("NUM_JOBS=", "MAX_JOBS=", "CMAKE_BUILD_PARALLEL_LEVEL=", "CARGO_BUILD_JOBS="),
    *("VBUILD_SHARD=", "VBUILD_OBSERVED=", "VBUILD_SOURCE=", "VBUILD_OBJECT="),
    *("_PYPROJECT_HOOKS_", "LD_PRELOAD=", "ASAN_OPTIONS="),
)
_NOTED = ("-L", "-shared", "--shared", "@")
_WRITES_DEPENDENCIES = {"-MD", "--generate-dependencies-with-compile"}
_ALL_HEADERS = {
    "-MMD": "-MD",
    "--generate-nonsystem-dependencies-with-compile": "--generate-dependencies-with-compile",
}


def cacheable(arguments: list[str], aliases: list[str], depfile: str) -> list[str]:
    """Rewrite a compile's arguments for ccache's depend mode.

    ccache's other mode hashes the output of `nvcc -E`, which covers only one GPU. An edit to host
    code, or to another GPU's code under `#if __CUDA_ARCH__`, would then get the old object. Depend
    mode hashes the files themselves, so the compiler has to list them all.

    It also hashes the command line. So `aliases` gives the folders of every Python the same names,
    and an object that includes no Python header is shared between Pythons.
    """
    arguments = [_ALL_HEADERS.get(argument, argument) for argument in arguments]
    for alias in aliases:
        short, _, path = alias.partition("=")
        arguments = [_aliased(argument, path, short) for argument in arguments]
    if not any(a in _WRITES_DEPENDENCIES or a.startswith("-Wp,-M") for a in arguments):
        arguments += ["-MD", "-MF", depfile]
    elif not depfile_of(arguments):
        arguments += ["-MF", default_depfile(arguments)]
    return arguments


def _aliased(argument: str, path: str, short: str) -> str:
    """Replace `path` only at the start of a path: CMake names an object after its source's path."""
    flag, found, rest = argument.partition(path)
    starts = not flag or (flag[0] == "-" and "/" not in flag and not flag.startswith("-D"))
    return flag + short + rest if found and starts else argument


def _hash(words: list[str]) -> str:
    return str(zlib.crc32(os.fsencode("\n".join(words))))


def _nvcc_flags(arguments: list[str], env: dict[str, str]) -> list[str]:
    before, after = env.get("NVCC_PREPEND_FLAGS", ""), env.get("NVCC_APPEND_FLAGS", "")
    return [*before.split(), *arguments, *after.split()]


def _note(compiler: str, arguments: list[str], env: dict[str, str]) -> None:
    """Leave a file for calls.py. It has the call only if there is something to check in it."""
    is_nvcc, line = compiler.endswith("nvcc.real"), ""
    if is_nvcc or any("native" in a or "Host" in a or a.startswith(_NOTED) for a in arguments):
        flags = _nvcc_flags(arguments, env) if is_nvcc else arguments
        words = [os.path.realpath("."), compiler, *flags]
        line = "\0".join(words).replace("\n", " ")
    with open(f"{env['VBUILD_CALLS']}/{os.urandom(8).hex()}", "wb") as file:
        file.write(os.fsencode(f"{line}\n"))


def host_compiler(compiler: str, arguments: list[str], env: dict[str, str]) -> str:
    """Return the compiler itself or, for nvcc, the one that it runs."""
    if not compiler.endswith("nvcc.real"):
        return compiler
    name = env.get("NVCC_CCBIN", "gcc")
    words = _nvcc_flags(arguments, env)
    for word, following in zip(words, [*words[1:], ""], strict=True):
        option, _, value = word.partition("=")
        if option in ("-ccbin", "--compiler-bindir"):
            name = value or following
    paths = (os.path.join(folder, name) for folder in env.get("PATH", "").split(":"))
    return next((path for path in paths if os.access(path, os.X_OK)), name)


def variables_for_key(env: dict[str, str], usual: dict[str, str]) -> list[str]:
    """Return what the project has set. A wrapper such as mpicc may take flags from any of it."""
    given = (f"{name}={value}" for name, value in env.items() if usual.get(name) != value)
    return sorted(variable for variable in given if not variable.startswith(_NO_FLAGS))


def _run(command: list[str], env: dict[str, str]) -> int:
    status = os.waitstatus_to_exitcode(os.waitpid(os.posix_spawn(command[0], command, env), 0)[1])
    return 128 - status if status < 0 else status


def _through_ccache(compiler: str, arguments: list[str], env: dict[str, str]) -> int:
    scratch = env["VBUILD_SCRATCH"]
    # nvcc reads these from the environment, so ccache would leave them out of its key.
    flags = [env.get(f"NVCC_{name}", "") for name in ("PREPEND_FLAGS", "APPEND_FLAGS", "CCBIN")]
    with open(f"{scratch}/settings", "rb") as file:
        remote, own_compilers, usual = marshal.load(file)
    if os.path.realpath(host_compiler(compiler, arguments, env)) not in own_compilers:
        import hashlib

        flags.append(hashlib.sha256(ascii(variables_for_key(env, usual)).encode()).hexdigest())
    env["CCACHE_NAMESPACE"] = "".join([_hash(flags[:3]), *flags[3:]])
    if remote:
        env["CCACHE_REMOTE_STORAGE"] = remote
    if compiler.endswith("nvcc.real"):
        env["CCACHE_COMPILERTYPE"] = "nvcc"
    own = f"{scratch}/{os.getpid()}-{os.urandom(4).hex()}"
    arguments = cacheable(arguments, env["VBUILD_ALIASES"].split(), f"{own}.d")
    depfile = env[object_inputs.DEPFILE_VARIABLE] = depfile_of(arguments) or ""
    log = env[object_inputs.LOG_VARIABLE] = f"{own}.log"
    if trace.VARIABLE not in env:
        env["CCACHE_READONLY"] = "1"
    # ccache may run nvcc, which runs gcc, which must not come back here.
    del env["VBUILD_LAUNCHER"]
    command = [env["VBUILD_CCACHE"], compiler, *arguments]
    status = _run(command, env)
    inputs = object_inputs.take_from(depfile)
    was_hit = not status and not os.access(log, os.F_OK)
    if was_hit and (inputs is None or not object_inputs.are_unchanged(inputs, scratch)):
        os.write(os.open(env["CCACHE_STATSLOG"], _APPEND), f"{OUTDATED_HIT}\n".encode())
        status = _run(command, {**env, "CCACHE_RECACHE": "1"})
        object_inputs.take_from(depfile)
    return status


def _leaves_placeholder(compiler: str, arguments: list[str], sources: list[str]) -> bool:
    """In a shard's survey, write a placeholder in place of the output, and say whether it did."""
    from vbuild.container.compile.shards import placeholders

    if not COMPILES.intersection(arguments):
        return placeholders.link(compiler, arguments)
    writes_one = _WRITES_DEPENDENCIES.intersection(_ALL_HEADERS.get(a, a) for a in arguments)
    depfile = depfile_of(arguments) or (default_depfile(arguments) if writes_one else None)
    return len(sources) == 1 and placeholders.defer(arguments, sources[0], depfile, sys.orig_argv)


def main() -> int:
    compiler, *arguments = sys.argv[1:]
    env = dict(os.environ)
    # So that __DATE__ and __TIME__ are the same in a cached object and in a new one.
    env["SOURCE_DATE_EPOCH"] = "315532800"
    if is_question(arguments):
        del env["VBUILD_LAUNCHER"]
        os.execve(compiler, [compiler, *arguments], env)
    if not (compiler.endswith("nvcc.real") and "VBUILD_FORCED_GPUS" in env):
        return _launch(compiler, arguments, env, returns=False)
    from vbuild.container.compile import forced_gpus

    arguments, why = forced_gpus.force(arguments, env)
    if (status := _launch(compiler, arguments, env, returns=bool(why))) and why:
        print(why, file=sys.stderr)
    return status


def _launch(compiler: str, arguments: list[str], env: dict[str, str], *, returns: bool) -> int:
    """Unless `returns` is set, the compiler may replace this process."""
    # A probe's names are random, so it is never cached.
    trial = is_probe(os.path.realpath("."), arguments)
    sources = [path for path in arguments if path.endswith(SOURCES)]
    kind = trace.COMPILE if sources or COMPILES.intersection(arguments) else trace.LINK
    if trial or "-E" in arguments or not (sources or output_of(arguments)):
        kind = trace.PROBE
    # A look at a source before this request would make its time an input.
    trace.request(trace.COMPILER + kind)
    sources = list(map(os.path.realpath, sources))
    if not trial:
        if "VBUILD_SURVEY" in env and _leaves_placeholder(compiler, arguments, sources):
            return 0
        _note(compiler, arguments, env)
    seeded = any("-frandom-seed" in argument for argument in arguments)
    if (
        compiler.endswith("nvcc.real")
        and env["VBUILD_NVCC_SEED"]
        and len(sources) == 1
        and not seeded
    ):
        # Without a seed, nvcc puts its process id into kernel names, which `strip` keeps.
        defines = [argument for argument in arguments if argument.startswith("-D")]
        arguments.append(f"--frandom-seed={_hash([*sources, *defines])}")
    if trial or not COMPILES.intersection(arguments):
        command = [f"{env['VBUILD_SCRATCH']}/slot", compiler, *arguments]
        return _run(command, env) if returns else os.execve(command[0], command, env)
    env.update(VBUILD_SOURCE="".join(sources[:1]), VBUILD_OBJECT=output_of(arguments) or "")
    return _through_ccache(compiler, arguments, env)
