"""Run one compiler once there is room for it: `slots COMPILER ARGUMENT...`.

It asks its build's broker for the room, which it has until its process ends. See slot_broker.py.
This starts for each compile, so it imports next to nothing.
"""

import _socket
import os
import sys

from vbuild.container.compile import object_inputs
from vbuild.container.observe import trace

# The broker's socket, the most threads that the build may have, and nvcc's default count.
VARIABLE = "VBUILD_SLOTS"
# The log of compile_times.py, and the two files of the compile that the launcher has started.
TIMES_VARIABLE, SOURCE_VARIABLE, OBJECT_VARIABLE = "VBUILD_TIMES", "VBUILD_SOURCE", "VBUILD_OBJECT"
# This is set for every compile of a shard.
SHARD_VARIABLE = "VBUILD_SHARD"


def ask(address: str, threads: int, useful: int) -> tuple[_socket.socket, int]:
    """Wait for room for `threads`. Returns the connection, and how many it may run."""
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.connect(address)
        connection.send(f"{threads} {useful}".encode())
        return connection, int(connection.recv(16) or threads)
    except OSError:
        # A compiler that the build has left running outlives the broker.
        return connection, threads


def without_threads(command: list[str], default: int, most: int) -> tuple[list[str], int]:
    """An nvcc command less its threads, and their number within the budget.

    ccache has made its key by now, and the count does not change what nvcc writes.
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
        # nvcc can give each GPU a thread. When one kernel was edited, the other cores are idle.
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
            # CPU time, which does not depend on how many others ran beside it.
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
