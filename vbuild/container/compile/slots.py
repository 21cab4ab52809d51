"""Run one compiler once there is room for it: `slots COMPILER ARGUMENT...`.

A slot is a lock on one byte of a file that every build on the builder shares, so the kernel frees
it whatever becomes of its holder. This starts for each compile, so it imports next to nothing.
"""

import errno
import fcntl
import os
import sys
import time

from vbuild.container.compile import object_inputs
from vbuild.container.observe import trace

# A pool's first byte is its turnstile. Only the process that holds it collects slots, so that two
# which each need several can never hold a part each.
POOL_SIZE = 2**20
CPU_POOL, MEMORY_POOL, FIRST_OWN_POOL = 0, 1, 2
# Compilers that were started together with this one have their slots by then.
_SIBLINGS_SECONDS = 0.2


def take(file: int, pool: int, size: int, count: int) -> set[int]:
    start = pool * POOL_SIZE
    held: set[int] = set()
    while not _try_lock(file, start):
        time.sleep(0.02)
    while True:
        for slot in range(start + 1, start + 1 + size):
            if slot not in held and _try_lock(file, slot):
                held.add(slot)
            if len(held) == min(count, size):
                fcntl.lockf(file, fcntl.LOCK_UN, 1, start)
                return held
        time.sleep(0.02)


def take_spare(file: int, pools: list[tuple[int, int, int]], held: set[int]) -> bool:
    """Room for one more thread, if it is free now and no compiler waits for it."""
    taken: list[int] = []
    for pool, size, count in pools:
        start, wanted = pool * POOL_SIZE, len(taken) + count
        if _try_lock(file, start):
            for slot in range(start + 1, start + 1 + size):
                if len(taken) < wanted and slot not in held and _try_lock(file, slot):
                    taken.append(slot)
            fcntl.lockf(file, fcntl.LOCK_UN, 1, start)
        if len(taken) < wanted:
            for slot in taken:
                fcntl.lockf(file, fcntl.LOCK_UN, 1, slot)
            return False
    held.update(taken)
    return True


def take_idle(file: int, pools: list[tuple[int, int, int]], held: set[int], most: int) -> int:
    """Take room for up to `most` more threads, and say for how many.

    A slot that is free for a moment, between two compiles, is not idle: two compilers do more
    with two cores than one with two threads.
    """
    probe = set(held)
    if not take_spare(file, pools, probe):
        return 0
    for slot in probe - held:
        fcntl.lockf(file, fcntl.LOCK_UN, 1, slot)
    time.sleep(_SIBLINGS_SECONDS)
    return next((count for count in range(most) if not take_spare(file, pools, held)), most)


def _try_lock(file: int, offset: int) -> bool:
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EAGAIN):
            return False
        raise
    return True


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
    path, *numbers = os.environ["VBUILD_SLOTS"].split()
    own_pool, own, cpus, memory, job_memory, nvcc_threads = map(int, numbers)
    is_nvcc = command[0].endswith("nvcc.real")
    if is_nvcc:
        command, threads = without_threads(command, nvcc_threads, own)
    file = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    pools = [(FIRST_OWN_POOL + own_pool, own, 1), (CPU_POOL, cpus, 1)]
    pools += [(MEMORY_POOL, memory, job_memory)] if job_memory else []
    held = {slot for pool, size, each in pools for slot in take(file, pool, size, each * threads)}
    # nvcc can give each GPU a thread. When one kernel was edited, the other cores are idle.
    gpus = {
        word.partition("arch=")[2].partition(",")[0] for word in command if "arch=compute_" in word
    }
    if is_nvcc and threads < len(gpus):
        threads += take_idle(file, pools, held, len(gpus) - threads)
    if threads > 1:
        command.insert(1, f"--threads={threads}")
    # The compilers that this one starts work in its slot. Waiting for their own would deadlock.
    env = {name: value for name, value in os.environ.items() if name != "VBUILD_LAUNCHER"}
    if log := env.pop(object_inputs.LOG_VARIABLE, None):
        object_inputs.start_log(log)
        trace.without_shortcut(env)
    _, status = os.waitpid(os.posix_spawnp(command[0], command, env), 0)
    code = os.waitstatus_to_exitcode(status)
    if log and not code:
        object_inputs.add_to(env[object_inputs.DEPFILE_VARIABLE], log, env["VBUILD_SCRATCH"])
    if code < 0:
        print(f"{command[0]}: died due to signal {-code}", file=sys.stderr)
    return 128 - code if code < 0 else code
