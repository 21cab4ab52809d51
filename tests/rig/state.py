"""Where the rig keeps its files, and the lock that guards them."""

import fcntl
import hashlib
import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
STATE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "vbuild-rig"
ENGINES = STATE / "engines"
# Holds what lives only while parts are being made.
SCRATCH = STATE / "scratch"
# A unix socket's path has about 100 characters, which a cache folder may use up by itself.
SOCKETS = Path("/run/vbuild-rig") / hashlib.sha256(bytes(STATE)).hexdigest()[:8]

# Below the range that the kernel gives to outgoing connections, so that a saved port stays free.
_PORTS = range(15000, 16000)


@contextmanager
def locked() -> Iterator[None]:
    """Let one process at a time change the rig."""
    STATE.parent.mkdir(parents=True, exist_ok=True)
    # Beside the state folder, which `clean` deletes under this lock.
    with STATE.with_suffix(".lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def port(service: str) -> int:
    """The loopback port of a service: chosen once, because image names and URLs hold it."""
    file = STATE / "ports.json"
    ports: dict[str, int] = json.loads(file.read_text()) if file.exists() else {}
    if service not in ports:
        ports[service] = next(n for n in _PORTS if n not in ports.values() and _is_free(n))
        STATE.mkdir(parents=True, exist_ok=True)
        draft = file.with_suffix(".new")
        draft.write_text(json.dumps(ports))
        draft.replace(file)
    return ports[service]


def _is_free(number: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", number))
        except OSError:
            return False
    return True
