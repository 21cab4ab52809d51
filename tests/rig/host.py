"""What this machine has, and whether the rig can run on it."""

import os
import platform
import subprocess

from . import debian
from .shell import RigError
from .state import SOCKETS


def uses_standins() -> bool:
    """Whether `docker` is pointed at one of the rig's engines."""
    return os.environ.get("DOCKER_HOST", "").startswith(f"unix://{SOCKETS}/")


def another_engine_answers() -> bool:
    if uses_standins():
        return False
    try:
        probe = subprocess.run(["docker", "version"], capture_output=True, timeout=30, check=False)
    except FileNotFoundError:
        return False
    except subprocess.TimeoutExpired:
        raise RigError("`docker version` hangs: restart or stop that engine") from None
    return probe.returncode == 0


def skip_reason() -> str | None:
    """Why real builds cannot run on this machine's architecture, if they cannot."""
    if platform.machine() == "x86_64" or another_engine_answers():
        return None
    return f"no Docker engine answers, and the rig has no toolchains for {platform.machine()}"


def check() -> None:
    if platform.system() != "Linux" or os.geteuid() != 0:
        raise RigError("no Docker engine answers, and only root on Linux can start a private one")
    debian.host_suite()
