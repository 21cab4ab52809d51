"""Images in registries, reached with docker's own credentials."""

import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from vbuild.core.engine.client import ANSWER_SECONDS, Refusal, ask
from vbuild.core.engine.failures import registry_hint
from vbuild.core.errors import BuildError, EngineError

PUSH_HINT = "Check the image's name, and log in with `docker login`."
_PLATFORMS = ("linux/amd64", "linux/arm64")
DISTRUST = re.compile(r"x509: |tls: |HTTP response to HTTPS client|400 Bad Request")


class NotFoundError(BuildError):
    """The place has answered, and has nothing of that name."""


def digest(
    docker: Sequence[str], image: str, builder: str = "", seconds: float = ANSWER_SECONDS
) -> str:
    """Resolve a tag to its current digest, which is the manifest list's if there is one.

    If this machine cannot reach or does not trust the registry, the builder is asked instead.
    """
    # python-on-whales gives a manifest's content, but not its digest.
    try:
        inspect = "buildx", "imagetools", "inspect", "--format={{json .Manifest}}"
        text = ask(docker, *inspect, image, seconds=seconds)
        return str(json.loads(text)["digest"])
    except (Refusal, EngineError) as error:
        why = str(error).splitlines()[0].removeprefix(f"{image}: ")
    if why != "not found":
        try:
            return _digest_from_builder(docker, image, builder, seconds)
        except (Refusal, EngineError) as error:
            why = str(error) if DISTRUST.search(why) else why
    kind = NotFoundError if why == "not found" else BuildError
    raise kind(f"{image} cannot be resolved: {why}", hint=registry_hint(why) or PUSH_HINT)


def _digest_from_builder(docker: Sequence[str], image: str, builder: str, seconds: float) -> str:
    """Read the digest from the name of a FROM step, in a build that fails before it pulls."""
    flags = ["--pull", "--progress=rawjson", "--output=type=cacheonly"]
    flags += [f"--builder={builder}"] if builder else []
    said = ""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "Dockerfile").write_text(f"FROM {image}\nCOPY no-such-file /\n")
        for platform in _PLATFORMS:
            try:
                ask(
                    docker,
                    "buildx",
                    "build",
                    *flags,
                    f"--platform={platform}",
                    folder,
                    seconds=seconds,
                )
            except Refusal as error:
                said = str(error)
            if found := re.search(r"\] FROM \S+@(sha256:[0-9a-f]{64})", said):
                return found[1]
            if "no match for platform" not in said:
                break
    raise Refusal(
        said.rpartition("ERROR: ")[2].strip().partition("\n")[0].rpartition(f"{image}: ")[2]
    )
