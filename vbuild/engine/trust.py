"""Give `buildx imagetools` the trust that the engine has in a registry.

imagetools runs on the client, and reads neither the engine's `insecure-registries` nor its
`certs.d`. It reads the settings of a builder, so one is made for it, and never started.
"""

import ipaddress
import json
import os
import re
import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from vbuild.engine import instances
from vbuild.engine.client import Refusal, ask
from vbuild.errors import EngineError

_DISTRUST = re.compile(r"x509: |tls: |HTTP response to HTTPS client|400 Bad Request")


def is_distrust(error: str) -> bool:
    """Whether the client and the registry could not agree on TLS."""
    return bool(_DISTRUST.search(error))


def ways(docker: Sequence[str], image: str) -> Iterator[str]:
    """Each is the text of a buildkitd.toml."""
    host, slash, _ = image.partition("/")
    if not (slash and re.search(r"[.:]|^localhost$", host)):
        return
    head = f"[registry.{json.dumps(host)}]\n"
    if certificates := _certificates(host):
        yield f"{head}http = false\n{certificates}"
    if _is_insecure(docker, host):
        yield f"{head}http = false\ninsecure = true\n"
        yield f"{head}http = true\n"


@contextmanager
def builder_with(docker: Sequence[str], settings: str) -> Iterator[list[str]]:
    """The buildx command that uses these settings."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "buildkitd.toml")).write_text(settings)
        buildx = [*instances.using_folder(_without_folder(docker), Path(folder)), "buildx"]
        ask(buildx, "create", "--name=trusting", "--driver=docker-container", f"--config={path}")
        yield [*buildx, "--builder=trusting"]


def _without_folder(docker: Sequence[str]) -> Sequence[str]:
    return docker[2:] if docker[0] == "env" else docker


def _certificates(host: str) -> str:
    """From the places of Docker Engine, rootless Docker and Docker Desktop."""
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    parents = Path("/etc/docker"), config / "docker", Path.home() / ".docker"
    files = [path for parent in parents for path in (parent / "certs.d" / host).glob("*")]
    readable = sorted(path for path in files if os.access(path, os.R_OK))
    authorities = [str(path) for path in readable if path.suffix == ".crt"]
    pairs = [
        f"{{cert = {json.dumps(str(path))}, key = {json.dumps(str(key))}}}"
        for path in readable
        if path.suffix == ".cert" and (key := path.with_suffix(".key")) in readable
    ]
    if not (authorities or pairs):
        return ""
    return f"ca = {json.dumps(authorities)}\nkeypair = [{', '.join(pairs)}]\n"


def _is_insecure(docker: Sequence[str], host: str) -> bool:
    """Whether the engine's settings waive TLS for this registry, by its name or its address."""
    with suppress(Refusal, EngineError, ValueError, OSError):
        known = json.loads(ask(docker, "info", "--format={{json .RegistryConfig}}")) or {}
        if named := (known.get("IndexConfigs") or {}).get(host):
            return not named.get("Secure", True)
        networks = list(map(ipaddress.ip_network, known.get("InsecureRegistryCIDRs") or ()))
        found = socket.getaddrinfo(re.sub(r":\d+$", "", host).strip("[]"), None)
        addresses = {ipaddress.ip_address(entry[4][0]) for entry in found}
        return all(any(address in network for network in networks) for address in addresses)
    return False
