"""Push a manifest list, also to a registry that only the engine's settings trust.

`buildx imagetools` runs on this machine, and knows nothing of the engine's `insecure-registries`
and `certs.d`.
"""

import ipaddress
import json
import os
import socket
import ssl
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from vbuild.core.engine.client import Refusal, ask, query
from vbuild.core.engine.failures import registry_hint
from vbuild.core.engine.registry import DISTRUST, PUSH_HINT
from vbuild.core.errors import BuildError, EngineError


def join(docker: Sequence[str], tag: str, images: Sequence[str]) -> None:
    """Push one manifest list over images of different architectures."""
    try:
        try:
            _join(docker, tag, images)
        except Refusal as error:
            if not DISTRUST.search(str(error)):
                raise
            _join_as_the_engine_would(docker, tag, images)
    except Refusal as error:
        why = str(error).splitlines()[-1].removeprefix("ERROR: ")
        hint = registry_hint(why) or PUSH_HINT
        raise BuildError(f"the list {tag} was not pushed: {why}", hint=hint) from error


def _join(docker: Sequence[str], tag: str, images: Sequence[str]) -> None:
    query(docker, lambda c: c.buildx.imagetools.create(list(images), [tag]), seconds=None)


def _join_as_the_engine_would(docker: Sequence[str], tag: str, images: Sequence[str]) -> None:
    """Push the list with the engine's trust settings for the registry.

    imagetools takes HTTP or HTTPS from a builder's settings, and certificates from SSL_CERT_FILE.
    So this creates a builder with those settings in a temporary folder, and never starts it.
    """
    host = tag.partition("/")[0]
    trusted, is_plain = list(_authorities(host)), False
    if _is_insecure(docker, host):
        # The engine accepts any certificate from this registry, so trust the one that it presents.
        shown = _certificate_of(host)
        trusted, is_plain = [*trusted, shown or ""], not shown
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "trusted.pem").write_text("\n".join(trusted))
        settings = Path(folder, "buildkitd.toml")
        settings.write_text(f"[registry.{json.dumps(host)}]\nhttp = {json.dumps(is_plain)}\n")
        variables = [f"BUILDX_CONFIG={folder}", f"SSL_CERT_FILE={folder}/trusted.pem"]
        # Drop the BUILDX_CONFIG that selects a builder's node, as it would override this one.
        own = ["env", *variables, *(docker[2:] if docker[0] == "env" else docker)]
        create = ["buildx", "create", "--name=trusting", "--driver=docker-container"]
        ask(own, *create, f"--config={settings}")
        _join(["env", "BUILDX_BUILDER=trusting", *own], tag, images)


def _authorities(host: str) -> Iterator[str]:
    """Yield the CA certificates for a host from Docker Engine, rootless Docker and Desktop."""
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    for parent in (Path("/etc/docker"), config / "docker", Path.home() / ".docker"):
        with suppress(OSError):
            for path in (parent / "certs.d" / host).glob("*.crt"):
                yield path.read_text(errors="replace")


def _certificate_of(host: str) -> str | None:
    """Return the registry's certificate, or None if it has no TLS."""
    address = urlsplit(f"//{host}")
    try:
        return ssl.get_server_certificate((address.hostname or "", address.port or 443), timeout=20)
    except OSError:
        return None


def _is_insecure(docker: Sequence[str], host: str) -> bool:
    """Whether the engine's settings waive TLS for this registry, by its name or its address."""
    with suppress(Refusal, EngineError, ValueError, OSError):
        known = json.loads(ask(docker, "info", "--format={{json .RegistryConfig}}")) or {}
        if named := (known.get("IndexConfigs") or {}).get(host):
            return not named.get("Secure", True)
        networks = list(map(ipaddress.ip_network, known.get("InsecureRegistryCIDRs") or ()))
        found = socket.getaddrinfo(urlsplit(f"//{host}").hostname, None)
        addresses = {ipaddress.ip_address(entry[4][0]) for entry in found}
        return all(any(address in network for network in networks) for address in addresses)
    return False
