"""Run one compiler once a compile slot is free: `slots COMPILER ARGUMENT...`.

It asks the build's broker (slot_broker.py) for the slot, and holds it until the compiler ends. This
program starts for each compile, so it imports as little as it can.
"""

import _socket
import os
import sys

from vbuild.container.compile import object_inputs
from vbuild.container.observe import trace

# This variable holds the broker's socket, the build's thread limit and nvcc's default threads.
VARIABLE = "VBUILD_SLOTS"
# These name the log of compile_times.py, and the current compile's source and object.
TIMES_VARIABLE, SOURCE_VARIABLE, OBJECT_VARIABLE = "VBUILD_TIMES", "VBUILD_SOURCE", "VBUILD_OBJECT"
# This is set for every compile of a shard.
SHARD_VARIABLE = "VBUILD_SHARD"


def ask(address: str, threads: int, useful: int) -> tuple[_socket.socket, int]:
    """Wait for `threads` slots, and return the connection and the number granted.

    If more are idle, the broker grants up to `useful`.
    """
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.connect(address)
        connection.send(f"{threads} {useful}".encode())
        return connection, int(connection.recv(16) or threads)
    except OSError:
        # The broker has ended: a compiler that the build left running can outlive it.
        return connection, threads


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
    connection, threads = ask(address, threads, max(threads, len(gpus)))
    if threads > 1:
        command.insert(1, f"--threads={threads}")
    # The compilers that this one starts work in its slot. Waiting for their own would deadlock.
    env = {name: value for name, value in os.environ.items() if name != "VBUILD_LAUNCHER"}
    if log := env.pop(object_inputs.LOG_VARIABLE, None):
        object_inputs.start_log(log)
        trace.without_shortcut(env)
    _, status, used = os.wait4(os.posix_spawnp(command[0], command, env), 0)
    connection.close()
    code = os.waitstatus_to_exitcode(status)
    output, scratch = env.get(OBJECT_VARIABLE, ""), env.get("VBUILD_SCRATCH", "")
    if log and not code:
        object_inputs.identify_header(output, command, log, scratch)
        object_inputs.add_to(env[object_inputs.DEPFILE_VARIABLE], log, scratch)
        if env.get(TIMES_VARIABLE) and env.get(SOURCE_VARIABLE):
            # Record CPU time, which does not depend on how busy the machine was.
            line = f"{used.ru_utime + used.ru_stime:.2f} {env[SOURCE_VARIABLE]}\n"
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
