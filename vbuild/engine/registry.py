"""Images in registries, reached with docker's own credentials."""

import json
from collections.abc import Sequence

from vbuild.engine import trust
from vbuild.engine.client import Refusal, ask
from vbuild.engine.failures import registry_hint
from vbuild.errors import BuildError, EngineError

PUSH_HINT = "Check the image's name, and log in with `docker login`."


class NotFoundError(BuildError):
    """The registry answered that it has no such image."""


def digest(docker: Sequence[str], image: str) -> str:
    """What a tag leads to now: the manifest list's digest, where there is one."""
    # python-on-whales gives a manifest's content, but not its digest.
    try:
        text = _imagetools(docker, image, "inspect", "--format={{json .Manifest}}", image)
    except (Refusal, EngineError) as error:
        why = str(error).splitlines()[0].removeprefix(f"{image}: ")
        kind = NotFoundError if why == "not found" else BuildError
        hint = registry_hint(why) or PUSH_HINT
        raise kind(f"{image} cannot be resolved: {why}", hint=hint) from error
    return str(json.loads(text)["digest"])


def join(docker: Sequence[str], tag: str, images: Sequence[str]) -> None:
    """Push one manifest list over images of different architectures."""
    try:
        _imagetools(docker, tag, "create", f"--tag={tag}", *images)
    except Refusal as error:
        why = str(error).splitlines()[-1].removeprefix("ERROR: ")
        hint = registry_hint(why) or PUSH_HINT
        raise BuildError(f"the list {tag} was not pushed: {why}", hint=hint) from error


def _imagetools(docker: Sequence[str], image: str, *arguments: str) -> str:
    """If that fails, it is tried with each way in which the engine trusts the image's registry."""
    seconds = None if arguments[0] == "create" else 120
    try:
        return ask(docker, "buildx", "imagetools", *arguments, seconds=seconds)
    except Refusal as error:
        errors = [error]
    for settings in () if str(errors[0]).endswith(": not found") else trust.ways(docker, image):
        try:
            with trust.builder_with(docker, settings) as buildx:
                return ask(buildx, "imagetools", *arguments, seconds=seconds)
        except Refusal as error:
            errors.append(error)
    # An error that is not about the connection is the registry's own answer.
    raise next((error for error in errors if not trust.is_distrust(str(error))), errors[0])
