"""Turn a manifest's images into Dockerfile stages and build arguments."""

from typing import NamedTuple

from vbuild.core.manifest import Manifest
from vbuild.core.manifest.models import Image as ImageKeys
from vbuild.core.manifest.variants import Variant
from vbuild.core.plan import Image, Target
from vbuild.core.project import Project
from vbuild.core.render.named_files import named_paths


class Config(NamedTuple):
    """The image settings that no build argument can set. Each distinct Config gets a stage."""

    env: tuple[str, ...]
    entrypoint: tuple[str, ...]
    command: tuple[str, ...]
    user: str
    user_env: str
    workdir: str
    copies: tuple[tuple[str, str], ...]
    """Each source, relative to the context, and its destination."""


def _env(image: ImageKeys) -> dict[str, str]:
    return image.env if image.governor else {"VBUILD_GOVERNOR": "0", **image.env}


def _user_env(user: str) -> str:
    """Return HOME and USER. Without them, libraries fail for a uid that /etc/passwd lacks."""
    name = user.partition(":")[0]
    if name in ("root", "0"):
        return "HOME=/root USER=root"
    # For a name, the container's runtime takes HOME from /etc/passwd.
    return "HOME=/home/app USER=app" if name.isdigit() else f"USER={name}"


def config(manifest: Manifest, project: Project, variant: Variant, name: str) -> Config:
    image = variant.images[name]
    governor = ("vbuild-governor",) if image.governor else ()
    sources = named_paths(manifest, project, variant.image_key(name, "copy"), list(image.copies))
    return Config(
        env=tuple(sorted(_env(image))),
        entrypoint=(*governor, *image.entrypoint),
        command=() if image.entrypoint else ("python",),
        user=image.user,
        user_env=_user_env(image.user),
        workdir=image.workdir,
        copies=tuple(zip(sources, image.copies.values(), strict=True)),
    )


def rendered_images(manifest: Manifest) -> list[tuple[Variant, str]]:
    variants = (variant for variant in manifest.variants if not variant.settings.dockerfile)
    return [(variant, name) for variant in variants for name in variant.images]


def configs(manifest: Manifest, project: Project) -> dict[Config, int]:
    """Return the number of each distinct Config's stage."""
    distinct = dict.fromkeys(config(manifest, project, *one) for one in rendered_images(manifest))
    return {own: number for number, own in enumerate(distinct, 1)}


def has_images(manifest: Manifest) -> bool:
    """Whether the manifest mentions an image. `vbuild build --image` needs no such key."""
    return any("image" in key or "images" in key for key in manifest.source.spans)


def env_arguments(target: Target, image: Image, commit: str) -> dict[str, str]:
    return {
        f"VBUILD_IMAGE_ENV_{name}": target.expand(value, commit=commit)
        for name, value in _env(image.settings).items()
    }
