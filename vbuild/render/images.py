"""What a manifest's `image` section means for the Dockerfile, and for a target's arguments."""

from typing import NamedTuple

from vbuild.manifest import Manifest
from vbuild.manifest.variants import Variant
from vbuild.plan import Target


class Config(NamedTuple):
    """What no build argument can choose. Each different one gets a stage."""

    env: tuple[str, ...]
    entrypoint: tuple[str, ...]
    command: tuple[str, ...]


def _env(variant: Variant) -> dict[str, str]:
    image = variant.settings.image
    return image.env if image.governor else {"VBUILD_GOVERNOR": "0", **image.env}


def _config(variant: Variant) -> Config:
    image = variant.settings.image
    governor = ("vbuild-governor",) if image.governor else ()
    command = () if image.entrypoint else ("python",)
    return Config(tuple(sorted(_env(variant))), (*governor, *image.entrypoint), command)


def configs(manifest: Manifest) -> list[Config]:
    return list(dict.fromkeys(map(_config, manifest.variants)))


def image_arguments(manifest: Manifest, target: Target) -> dict[str, str]:
    every, env = configs(manifest), _env(target.variant)
    arguments = {f"VBUILD_IMAGE_ENV_{name}": target.expand(value) for name, value in env.items()}
    if len(every) > 1:
        arguments["VBUILD_IMAGE_CONFIG"] = str(every.index(_config(target.variant)) + 1)
    return arguments
