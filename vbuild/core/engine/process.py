"""A long docker command that cannot outlive vbuild."""

import os
import select
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

# A second shell waits on a pipe that only vbuild can write to. However vbuild ends, SIGKILL
# included, the pipe closes and that shell kills the whole group. The engine then drops the build.
_WATCHED = 'exec 3<&0 </dev/null; (read _ <&3; kill -KILL 0) >/dev/null 2>&1 & exec "$@" 3<&-'
_TICK_SECONDS = 0.1


def run_watched(
    command: Sequence[str],
    env: Mapping[str, str],
    on_output: Callable[[bytes], None],
    on_tick: Callable[[], None],
) -> int:
    """Run a command to its end. An exception from either callback kills it."""
    child = subprocess.Popen(
        ["/bin/sh", "-c", _WATCHED, "sh", *command],
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    assert child.stdout
    output = select.poll()
    output.register(child.stdout, select.POLLIN)
    with child:
        try:
            while True:
                on_tick()
                if output.poll(_TICK_SECONDS * 1000):
                    if not (chunk := os.read(child.stdout.fileno(), 2**16)):
                        return child.wait()
                    on_output(chunk)
                elif child.poll() is not None:
                    return child.returncode
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
