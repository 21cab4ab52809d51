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
# These name the current compile's source and object.
SOURCE_VARIABLE, OBJECT_VARIABLE = "VBUILD_SOURCE", "VBUILD_OBJECT"
# This is set for every compile of a shard.
SHARD_VARIABLE = "VBUILD_SHARD"
# The kinds of call. slot_broker.py says how long each waits.
COMPILE, PROBE, LINK, SCRIPTED = "compile", "probe", "link", "scripted"
# The broker's answers to a call that has ended. The second is followed by the `room` to ask for,
# and the third by the rest of a line for the log.
DONE, AGAIN, TOO_LARGE = "done", "again ", "vbuild: out of memory: "
# What compilers and their drivers print when a process is killed or gets no memory.
_KILLED = (
    *("Killed signal terminated", "Killed (program", "died due to signal 9", "signal 9 [Killed]"),
    *("out of memory allocating", "virtual memory exhausted"),
)
_BUILD_TOOLS = ("ninja", "make", "gmake", "cargo")
# A scripted call that needs more CPU time than this is no probe, and goes back into the queue.
_TRIAL_SECONDS = 20


def says_killed(line: str) -> bool:
    """A compiler's error may quote any source line. That is indented, or follows its number."""
    is_quoted = line[:1].isspace() or line.partition(" | ")[0].isdigit()
    is_said = line.rpartition(": ")[2] == "Killed" or any(text in line for text in _KILLED)
    return line.endswith("(signal: 9, SIGKILL: kill)") or (is_said and not is_quoted)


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


def _name_of(arguments: list[str], kind: str, env: dict[str, str]) -> str:
    """Return a compile's source or a link's output, as measurements.py names them.

    A call with neither is a question to the compiler, and has no name.
    """
    sources = (word for word in arguments if word.endswith((*SOURCES, ".rs")))
    path = env.get(SOURCE_VARIABLE) or next(sources, None) or output_of(arguments) or "-"
    if kind == PROBE or path in ("-", os.devnull):
        return ""
    return ("link " if kind == LINK else "") + os.path.abspath(path).replace("\n", " ")


def _tell(connection: _socket.socket, text: str) -> str:
    """Return the broker's answer, or "" if it has ended. A compiler may outlive its build."""
    try:
        connection.send(os.fsencode(text))
        return os.fsdecode(connection.recv(8192))
    except OSError:
        return ""


def _run(
    command: list[str], env: dict[str, str], told: set[bytes]
) -> tuple[int, float, int, dict[int, bytes]]:
    """Return the exit code, the CPU time, the peak memory, and what it printed on each stream.

    The output is held back, because a compiler that runs a second time must print only once. But
    cargo starts a crate's dependents when rustc says that its metadata is written. So that line is
    passed on at once, unless it is in `told` already.
    """
    files = {stream: _unnamed_file(env.get("VBUILD_SCRATCH", "/tmp")) for stream in (1, 2)}
    is_pipelined = any(word.startswith("--json=") and "artifacts" in word for word in command)
    reading, writing = os.pipe() if is_pipelined else (0, files[2])
    actions = [(os.POSIX_SPAWN_DUP2, files[1], 1), (os.POSIX_SPAWN_DUP2, writing, 2)]
    pid = os.posix_spawnp(command[0], command, env, file_actions=actions)
    if is_pipelined:
        os.close(writing)
        with open(reading, "rb") as lines, open(files[2], "wb", closefd=False) as kept:
            for line in lines:
                if not line.endswith(b',"emit":"metadata"}\n'):
                    kept.write(line)
                elif line not in told:
                    told.add(line)
                    os.write(2, line)
    _, status, used = os.wait4(pid, 0)
    printed = {}
    for stream, file in files.items():
        with open(file, "rb") as whole:
            whole.seek(0)
            printed[stream] = whole.read()
    seconds = used.ru_utime + used.ru_stime
    return os.waitstatus_to_exitcode(status), seconds, used.ru_maxrss * 1024, printed


def _unnamed_file(folder: str) -> int:
    """A Python that was built for an old glibc has no `os.memfd_create`."""
    path = f"{folder}/output-{os.urandom(8).hex()}"
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    os.unlink(path)
    return file


def run_in_slot(command: list[str], env: dict[str, str], threads: int, useful: int) -> int:
    """Run a compiler, and run it again with more room if it is killed for memory.

    If more slots than `threads` are idle, the broker grants up to `useful`. It grants 0 to a call
    that may go ahead without a slot.
    """
    kind, room = kind_of(command[1:]), "0 0"
    name = _name_of(command[1:], kind, env)
    # A compiler that has read its source from a pipe cannot run a second time.
    may_repeat, told = "-" not in command, set[bytes]()
    while True:
        connection = _socket.socket(_socket.AF_UNIX)
        connection.connect_ex(env[VARIABLE].split()[0])
        request = f"{kind} {threads} {useful} {may_repeat:d} {room} {name}"
        granted = int(_tell(connection, request) or threads)
        words = [command[0], *([f"--threads={granted}"] if granted > 1 else []), *command[1:]]
        if is_trial := kind == SCRIPTED and not granted and may_repeat:
            words = ["sh", "-c", f'ulimit -t {_TRIAL_SECONDS} && exec "$@"', "sh", *words]
        code, seconds, peak, printed = _run(words, env, told)
        if is_trial and code and seconds > _TRIAL_SECONDS / 2:
            connection.close()
            kind = COMPILE
            continue
        errors = os.fsdecode(printed[2]).splitlines() if code else []
        looks_killed = code in (-9, 137) or any(map(says_killed, errors))
        answer = _tell(connection, f"{code} {seconds:.3f} {peak} {looks_killed:d}")
        connection.close()
        if not answer.startswith(AGAIN):
            break
        threads, useful, room = 1, 1, answer.removeprefix(AGAIN)
    printed[2] += os.fsencode(f"{answer}\n") if answer.startswith(TOO_LARGE) else b""
    for stream, text in printed.items():
        if text:
            with open(stream, "wb", closefd=False) as original:
                original.write(text)
    return code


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
    _, most, nvcc_threads = os.environ[VARIABLE].split()
    gpus = set()
    if command[0].endswith("nvcc.real"):
        command, threads = without_threads(command, int(nvcc_threads), int(most))
        # nvcc can use a thread for each GPU. That helps when only one kernel is being compiled.
        gpus = {w.partition("arch=")[2].partition(",")[0] for w in command if "arch=compute_" in w}
    # The compilers that this one starts work in its slot. Waiting for their own would deadlock.
    env = {name: value for name, value in os.environ.items() if name != "VBUILD_LAUNCHER"}
    if log := env.pop(object_inputs.LOG_VARIABLE, None):
        object_inputs.start_log(log)
    code = run_in_slot(command, env, threads, max(threads, len(gpus)))

    output, scratch = env.get(OBJECT_VARIABLE, ""), env.get("VBUILD_SCRATCH", "")
    if log and not code:
        object_inputs.identify_header(output, command, log, scratch)
        object_inputs.add_to(env[object_inputs.DEPFILE_VARIABLE], log, scratch)
    # This comes last, so that its imports are not logged as inputs of the compile.
    if log and not code and SHARD_VARIABLE in env:
        from vbuild.container.compile.shards import placeholders

        # ccache stores nothing from a compile that fails.
        code = int(placeholders.is_embedded_in(output))
    if code < 0:
        print(f"{command[0]}: died due to signal {-code}", file=sys.stderr)
    return 128 - code if code < 0 else code
