"""The project's files that a manifest names, for "setup" and for an image's "copy"."""

from collections.abc import Sequence

from vbuild.core.manifest import Manifest
from vbuild.core.manifest.source import Key
from vbuild.core.manifest.variants import Variant
from vbuild.core.project import Project


def named_paths(manifest: Manifest, project: Project, key: Key, names: Sequence[str]) -> list[str]:
    """Check the paths, and make them relative to the context. `key` locates them in errors."""
    paths, error = [manifest.resolve(name) for name in names], manifest.source.error
    for name, path in zip(names, paths, strict=True):
        if not path.exists():
            raise error(key, f"there is no {name}", f"Paths are relative to {manifest.root}.")
        if not path.is_relative_to(project.context):
            raise error(
                key, f"{name} is outside the context", 'Set "context" to a folder that holds it.'
            )
        if "\n" in name or "\r" in name:
            raise error(key, f"{name!r} has a line break", "Name its folder.")
    return [path.relative_to(project.context).as_posix() for path in paths]


def setup_files(
    manifest: Manifest, project: Project, variant: Variant, image: str | None = None
) -> list[str]:
    """Return the files that a variant's setup script gets, or those of one of its images."""
    if image is None:
        key, setup = variant.key_of("setup", "files"), variant.settings.setup
    else:
        key, setup = variant.image_key(image, "setup", "files"), variant.images[image].setup
    return named_paths(manifest, project, key, setup.files)


def setups(manifest: Manifest, project: Project) -> dict[tuple[str, ...], int]:
    """Return the number of the stage of each distinct list of setup files."""
    lists = (
        tuple(setup_files(manifest, project, variant, image))
        for variant in manifest.variants
        if not variant.settings.dockerfile
        for image in (None, *variant.images)
    )
    return {files: number for number, files in enumerate(dict.fromkeys(filter(None, lists)), 1)}
