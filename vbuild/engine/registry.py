"""Images in registries, reached with docker's own credentials."""

import json
from collections.abc import Sequence

from vbuild.engine.client import Refusal, ask, query
from vbuild.errors import BuildError, EngineError

PUSH_HINT = "Check the image's name, and log in with `docker login`."


def digest(docker: Sequence[str], image: str) -> str:
    """What a tag leads to now: the manifest list's digest, where there is one."""
    # python-on-whales gives a manifest's content, but not its digest.
    try:
        text = ask(docker, "buildx", "imagetools", "inspect", "--format={{json .Manifest}}", image)
    except (Refusal, EngineError) as error:
        why = str(error).splitlines()[0].removeprefix(f"{image}: ")
        raise BuildError(f"{image} cannot be resolved: {why}", hint=PUSH_HINT) from error
    return str(json.loads(text)["digest"])


def join(docker: Sequence[str], tag: str, images: Sequence[str]) -> None:
    """Push one manifest list over images of different architectures."""
    try:
        query(docker, lambda c: c.buildx.imagetools.create(list(images), [tag]), seconds=None)
    except Refusal as error:
        why = str(error).splitlines()[-1].removeprefix("ERROR: ")
        raise BuildError(f"the list {tag} was not pushed: {why}", hint=PUSH_HINT) from error
