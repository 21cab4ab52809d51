"""Run one compiler once a compile slot is free: `slots COMPILER ARGUMENT...`.

It asks the build's broker (slot_broker.py) for the slot, and holds it until the compiler ends. This
program starts for each compile, so it imports as little as it can.
"""

import _socket
import os
import sys

from vbuild.container.compile import object_inputs
from vbuild.container.compile.command_line import COMPILES, SOURCES, is_probe, output_of

# This variable holds the broker's socket, the build's thread limit and nvcc's default threads.
VARIABLE = "VBUILD_SLOTS"
# These name the log of compile_times.py, and the current compile's source and object.
TIMES_VARIABLE, SOURCE_VARIABLE, OBJECT_VARIABLE = "VBUILD_TIMES", "VBUILD_SOURCE", "VBUILD_OBJECT"
# This is set for every compile of a shard.
SHARD_VARIABLE = "VBUILD_SHARD"
# The kinds of call. slot_broker.py says how long each waits.
COMPILE, PROBE, LINK, SCRIPTED = "compile", "probe", "link", "scripted"
_BUILD_TOOLS = ("ninja", "make", "gmake", "cargo")
# A scripted call that needs more CPU time than this is no probe, and goes back into the queue.
_TRIAL_SECONDS = 20


def kind_of(arguments: list[str]) -> str:
    if is_probe(os.getcwd(), arguments):
        return PROBE
    has_source = any(word.endswith((*SOURCES, ".rs")) or word == "-" for word in arguments)
    if not has_source and not COMPILES.intersection(arguments):
        return LINK
    # setuptools compiles into build/temp.PLATFORM. Like the build tools, it sets no time limit.
    by_setuptools = "/temp." in (output_of(arguments) or "")
    return COMPILE if by_setuptools or _is_under_build_tool() else SCRIPTED


def _is_under_build_tool() -> bool:
    pid = os.getppid()
    while pid:
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                name, _, rest = os.fsdecode(file.read()).partition("(")[2].rpartition(")")
        except OSError:
            return False
        if name in _BUILD_TOOLS:
            return True
        pid = int(rest.split()[1])
    return False


def ask(address: str, threads: int, useful: int, kind: str) -> tuple[_socket.socket, int]:
    """Wait for `threads` slots, and return the connection and the number granted.

    If more are idle, the broker grants up to `useful`. It grants 0 to a call that may go ahead
    without a slot.
    """
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.connect(address)
        connection.send(f"{threads} {useful} {kind}".encode())
        return connection, int(connection.recv(16) or threads)
    except OSError:
        # The broker has ended: a compiler that the build left running can outlive it.
        return connection, threads


def _run(command: list[str], env: dict[str, str]) -> tuple[int, float]:
    """Return the exit code and the CPU time."""
    _, status, used = os.wait4(os.posix_spawnp(command[0], command, env), 0)
    return os.waitstatus_to_exitcode(status), used.ru_utime + used.ru_stime


def _unnamed_file() -> int:
    """A Python that was built for an old glibc has no `os.memfd_create`."""
    path = f"/tmp/output-{os.urandom(8).hex()}"
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    os.unlink(path)
    return file


def _run_on_trial(command: list[str], env: dict[str, str]) -> tuple[int, float] | None:
    """Run a compiler for a limited time. Return None, and print nothing, if that is too short."""
    outputs = {stream: _unnamed_file() for stream in (1, 2)}
    limited = ["sh", "-c", f'ulimit -t {_TRIAL_SECONDS} && exec "$@"', "sh", *command]
    actions = [(os.POSIX_SPAWN_DUP2, file, stream) for stream, file in outputs.items()]
    _, status, used = os.wait4(os.posix_spawnp("sh", limited, env, file_actions=actions), 0)
    seconds = used.ru_utime + used.ru_stime
    # A compiler that has read its source from a pipe cannot run a second time.
    if status and seconds > _TRIAL_SECONDS / 2 and "-" not in command:
        return None
    for stream, file in outputs.items():
        with open(stream, "wb", closefd=False) as original:
            original.write(os.pread(file, os.fstat(file).st_size, 0))
    return os.waitstatus_to_exitcode(status), seconds


def without_threads(command: list[str], default: int, most: int) -> tuple[list[str], int]:
    """Split an nvcc command into the rest of it and its `--threads` value, capped at `most`.

    It is safe to change the count: ccache has made its key by now, and nvcc's output is the same.
    """
    threads, rest = default, []
    words = iter(command)
    for word in words:
        name, _, value = word.partition("=")
        if name in ("--threads", "-t"):
            value = value or next(words, "")
        elif word[:2] == "-t" and word[2:].isdigit():
            value = word[2:]
        else:
            rest.append(word)
            if word in ("-Xcompiler", "-Xlinker", "-Xptxas"):
                rest.append(next(words, ""))
            continue
        threads = (int(value) or most) if value.isdigit() else default
    return rest, min(threads, most)


def main() -> int:
    command, threads = sys.argv[1:], 1
    address, most, nvcc_threads = os.environ[VARIABLE].split()
    gpus = set()
    if command[0].endswith("nvcc.real"):
        command, threads = without_threads(command, int(nvcc_threads), int(most))
        # nvcc can use a thread for each GPU. That helps when only one kernel is being compiled.
        gpus = {w.partition("arch=")[2].partition(",")[0] for w in command if "arch=compute_" in w}
    # The compilers that this one starts work in its slot. Waiting for their own would deadlock.
    env = {name: value for name, value in os.environ.items() if name != "VBUILD_LAUNCHER"}
    if log := env.pop(object_inputs.LOG_VARIABLE, None):
        object_inputs.start_log(log)
    kind, result = kind_of(command[1:]), None
    while not result:
        connection, granted = ask(address, threads, max(threads, len(gpus)), kind)
        if granted > 1:
            command.insert(1, f"--threads={granted}")
        run = _run_on_trial if kind == SCRIPTED and not granted else _run
        kind, result = COMPILE, run(command, env)
        connection.close()
    code, seconds = result

    output, scratch = env.get(OBJECT_VARIABLE, ""), env.get("VBUILD_SCRATCH", "")
    if log and not code:
        object_inputs.identify_header(output, command, log, scratch)
        object_inputs.add_to(env[object_inputs.DEPFILE_VARIABLE], log, scratch)
        if env.get(TIMES_VARIABLE) and env.get(SOURCE_VARIABLE):
            # Record CPU time, which does not depend on how busy the machine was.
            line = f"{seconds:.2f} {env[SOURCE_VARIABLE]}\n"
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
            os.write(os.open(env[TIMES_VARIABLE], flags, 0o644), os.fsencode(line))
    # This comes last, so that its imports are not logged as inputs of the compile.
    if log and not code and SHARD_VARIABLE in env:
        from vbuild.container.compile.shards import placeholders

        # ccache stores nothing from a compile that fails.
        code = int(placeholders.is_embedded_in(output))
    if code < 0:
        print(f"{command[0]}: died due to signal {-code}", file=sys.stderr)
    return 128 - code if code < 0 else code
