"""Images in registries, reached with docker's own credentials.

`buildx imagetools` runs on this machine, and knows nothing of the engine's `insecure-registries`
and `certs.d`, or of a builder's own settings. So each function has a second way, for when it fails.
"""

import ipaddress
import json
import re
import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from vbuild.engine.client import Refusal, ask, query
from vbuild.engine.failures import registry_hint
from vbuild.errors import BuildError, EngineError

PUSH_HINT = "Check the image's name, and log in with `docker login`."
_PLATFORMS = ("linux/amd64", "linux/arm64")
_DISTRUST = re.compile(r"x509: |tls: |HTTP response to HTTPS client|400 Bad Request")


def digest(docker: Sequence[str], image: str, builder: str = "") -> str:
    """What a tag leads to now: the manifest list's digest, where there is one."""
    # python-on-whales gives a manifest's content, but not its digest.
    try:
        text = ask(docker, "buildx", "imagetools", "inspect", "--format={{json .Manifest}}", image)
        return str(json.loads(text)["digest"])
    except (Refusal, EngineError) as error:
        why = str(error).splitlines()[0].removeprefix(f"{image}: ")
    if why != "not found":
        try:
            return _digest_from_builder(docker, image, builder)
        except (Refusal, EngineError) as error:
            why = str(error) if _DISTRUST.search(why) else why
    raise BuildError(f"{image} cannot be resolved: {why}", hint=registry_hint(why) or PUSH_HINT)


def _digest_from_builder(docker: Sequence[str], image: str, builder: str) -> str:
    """A builder names its FROM step by the digest. This build fails before it pulls the layers."""
    flags = ["--pull", "--progress=rawjson", "--output=type=cacheonly"]
    flags += [f"--builder={builder}"] if builder else []
    said = ""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "Dockerfile").write_text(f"FROM {image}\nCOPY no-such-file /\n")
        for platform in _PLATFORMS:
            try:
                ask(docker, "buildx", "build", *flags, f"--platform={platform}", folder)
            except Refusal as error:
                said = str(error)
            if found := re.search(r"\] FROM \S+@(sha256:[0-9a-f]{64})", said):
                return found[1]
            if "no match for platform" not in said:
                break
    raise Refusal(
        said.rpartition("ERROR: ")[2].strip().partition("\n")[0].rpartition(f"{image}: ")[2]
    )


def join(docker: Sequence[str], tag: str, images: Sequence[str]) -> None:
    """Push one manifest list over images of different architectures."""
    try:
        try:
            query(docker, lambda c: c.buildx.imagetools.create(list(images), [tag]), seconds=None)
        except Refusal as error:
            if not _DISTRUST.search(str(error)):
                raise
            _join_as_the_engine_would(docker, tag, images)
    except Refusal as error:
        why = str(error).splitlines()[-1].removeprefix("ERROR: ")
        hint = registry_hint(why) or PUSH_HINT
        raise BuildError(f"the list {tag} was not pushed: {why}", hint=hint) from error


def _join_as_the_engine_would(docker: Sequence[str], tag: str, images: Sequence[str]) -> None:
    """`docker manifest` reads certs.d. Attestations stay under each architecture's own tag."""
    flags = ["--insecure"] if _is_insecure(docker, tag.partition("/")[0]) else []
    members = [member for image in images for member in _members(docker, image, flags)]
    # A list that an earlier run left on this machine would be added to.
    with suppress(Refusal):
        ask(docker, "manifest", "rm", tag)
    ask(docker, "manifest", "create", *flags, tag, *members)
    ask(docker, "manifest", "push", "--purge", *flags, tag, seconds=None)


def _members(docker: Sequence[str], image: str, flags: Sequence[str]) -> Iterator[str]:
    """An image with attestations is a list itself, and a list cannot be a member of another."""
    listed = json.loads(ask(docker, "manifest", "inspect", *flags, image)).get("manifests")
    if not listed:
        yield image
    for entry in listed or ():
        if entry["platform"]["os"] != "unknown":
            yield f"{image.rpartition(':')[0]}@{entry['digest']}"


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
