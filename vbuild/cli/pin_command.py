import sys
from pathlib import Path

import click

from vbuild.cli import common


@click.command("pin")
@click.option(
    "--check", is_flag=True, help="Write nothing, and exit 1 if a tag has moved or is not pinned."
)
@click.option("--update", is_flag=True, help="Record the new digest of each tag that has moved.")
@common.mirror_option
@common.manifest_option
@common.debug_option
def command(check: bool, update: bool, mirror: str | None, manifest: Path | None) -> None:
    """Pin the base images to digests, in versions.json.

    \b
    Example:
      vbuild pin --update
    """
    from vbuild.commands.pin import base_images, write_digests
    from vbuild.core.engine import client, registry
    from vbuild.core.plan import mirrored

    if check and update:
        raise click.UsageError("--check writes nothing, so it cannot be used with --update.")
    loaded = common.load(manifest)
    images, old = base_images(loaded), loaded.document.digests
    client.check_buildx(docker := client.find_docker())
    new = {}
    for image in images:
        keep = not (check or update) and old.get(image)
        new[image] = keep or registry.digest(docker, mirrored(image, mirror))
        if image not in old:
            click.echo(f"{image}: {'not pinned' if check else 'pinned'}, at {new[image]}")
        elif old[image] != new[image]:
            click.echo(f"{image}: moved from {old[image]} to {new[image]}")
    if new == old or (check and new.items() <= old.items()):
        common.tell(f"All {len(images)} base images are pinned.")
    elif check:
        common.say("error", "the pins are not current\n  Run `vbuild pin --update`.")
        sys.exit(1)
    else:
        write_digests(loaded, new)
        common.tell(f"Wrote {loaded.source.name}. Next: vbuild render")
