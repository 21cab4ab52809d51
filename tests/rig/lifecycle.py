"""Bringing the rig up and down."""

import os
import ssl
from pathlib import Path

from . import client, conda, downloads, host, images, parts, private, servers
from .engine import Engine
from .linters import LINTERS
from .newer_docker import NEWER_DOCKER
from .programs import BUILDX, DOCKER
from .recipes.cuda import CUBLAS
from .shell import RigError, remove, say
from .state import ENGINES, REPOSITORY, SOCKETS, STATE, locked

_ENGINE = Engine(ENGINES / "main")
_VENV = REPOSITORY / ".venv/bin"


def up() -> dict[str, str]:
    """Make and start what is missing. Return the variables that put the rig to use."""
    if host.another_engine_answers():
        say("using the Docker engine that already runs, and the published images")
        return {"PATH": _path_with(_VENV)}
    if reason := host.skip_reason():
        say(f"{reason}: real builds will be skipped")
        return {"PATH": _path_with(_VENV)}
    host.check()
    if not BUILDX.path.exists():
        # Now, and not after a minute of work on the parts that come from Debian.
        conda.require_micromamba()
    variables = {"PATH": _path_with(client.DOCKER_CLI.parent, _VENV), **_ENGINE.env}
    with locked():
        layers = [layer for image in images.STANDINS.values() for layer in image.layers]
        parts.make_all(
            [*layers, DOCKER, BUILDX, *downloads.parts()], optional=[LINTERS, NEWER_DOCKER, CUBLAS]
        )
        client.install()
        variables |= downloads.publish()
        servers.start()
        _start_engine()
        images.copy_images(_ENGINE, *images.STANDINS)
    say("using a private Docker engine and stand-in images (see docs/testing.md)")
    return variables | {
        "VBUILD_MIRROR": images.mirror(),
        "VBUILD_NETWORK": "host",
        "VBUILD_CA_BUNDLE": _ca_bundle(),
    }


def builder_with_cublas() -> str:
    """The name of a CUDA 12.9 builder image that has cuBLAS, on any engine."""
    if not host.uses_standins():
        return "pytorch/manylinux2_28-builder:cuda12.9"
    return images.load_with_cublas(_ENGINE)


def _start_engine() -> None:
    try:
        _ENGINE.start()
    except RigError:
        if not _ENGINE.data_root.exists():
            raise
        # Docker 26 gives up when BuildKit takes over ten seconds to read a large cache.
        say("the engine does not start on its old data, so its caches are discarded")
        remove(_ENGINE.data_root)
        _ENGINE.start()


def down() -> None:
    with locked():
        _stop()


def clean() -> None:
    with locked():
        _stop()
        remove(STATE, SOCKETS)


def _stop() -> None:
    private.discard_all()
    _ENGINE.stop()
    servers.stop()


def _path_with(*folders: Path) -> str:
    entries = [*map(str, folders), *os.environ["PATH"].split(os.pathsep)]
    return os.pathsep.join(dict.fromkeys(entries))


def _ca_bundle() -> str:
    # Python honours SSL_CERT_FILE here.
    return ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt"
