"""An engine's BuildKit on a socket of its own, for buildx's `remote` driver.

No package has a buildkitd, so each connection is handed to `docker buildx dial-stdio`.
"""

import os
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .client import DOCKER_CLI, docker_config
from .engine import Engine
from .state import SOCKETS


@contextmanager
def remote_endpoint(engine: Engine) -> Iterator[str]:
    """The address for `docker buildx create --driver remote`. It is dead after the context."""
    path = SOCKETS / f"remote-{os.urandom(4).hex()}.sock"
    env = {**os.environ, **engine.env, "DOCKER_CONFIG": str(docker_config("0.34"))}
    env.pop("BUILDX_CONFIG", None)
    children = []

    def serve(listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    command = [DOCKER_CLI, "buildx", "dial-stdio", "--builder=default"]
                    streams = {"stdin": connection, "stdout": connection}
                    children.append(
                        subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL, **streams)
                    )

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        try:
            yield f"unix://{path}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            path.unlink()
            for child in children:
                child.kill()
                child.wait()
