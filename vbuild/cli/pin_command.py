from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vbuild.cli import common, engine_options

if TYPE_CHECKING:
    from vbuild.core.jobs.options import Options
    from vbuild.core.manifest import Manifest


@click.command("pin")
@click.option("--check", is_flag=True, help="Write nothing, and exit 1 if a pin is not current.")
@click.option(
    "--update", is_flag=True, help="Follow each tag that has moved, and take the newest releases."
)
@common.manifest_option
@engine_options.progress_option
@engine_options.access_options
@common.debug_option
def command(check: bool, update: bool, manifest: Path | None, **values: Any) -> None:
    """Pin the base images in versions.json, and the build requirements in versions.lock.

    \b
    Example:
      vbuild pin --update
    """
    from vbuild.commands.pin.images import base_images, look_up, write_digests
    from vbuild.core.jobs.options import Options
    from vbuild.core.manifest import load_manifest

    if check and update:
        raise click.UsageError("--check writes nothing, so it cannot be used with --update.")
    loaded, options = common.load(manifest), Options(**values)
    images, old = base_images(loaded), loaded.document.digests
    asked = [image for image in images if check or update or image not in old]
    found, errors = look_up(asked, options.mirror)
    new = {image: found.get(image) or old[image] for image in images if image in found | old}
    for image, digest in new.items():
        if image not in old:
            click.echo(f"{image}: {'not pinned' if check else 'pinned'}, at {digest}")
        elif old[image] != digest:
            click.echo(f"{image}: moved from {old[image]} to {digest}")
    changed = (
        [loaded.source.name] if new != old and not (check and new.items() <= old.items()) else []
    )
    if changed and not check:
        write_digests(loaded, new)
        loaded = load_manifest(loaded.path)

    changed += _pin_requirements(loaded, options, check=check, update=update)
    if changed and check:
        cure = "Run `vbuild pin` to add what is missing, or with --update to move the pins too."
        common.say("error", f"the pins are not current\n  {cure}")
    elif changed:
        common.tell(f"Wrote {' and '.join(changed)}. Next: vbuild render")
    elif not errors:
        common.tell("The pins are current." if check or update else "All is pinned already.")
    for error in dict.fromkeys(errors.values()):
        names = ", ".join(image for image in errors if errors[image] is error)
        common.say("error", f"could not {'check' if check else 'pin'} {names}: {error}")
    sys.exit(max([int(check and bool(changed)), *(error.exit_code for error in errors.values())]))


def _pin_requirements(
    manifest: Manifest, options: Options, *, check: bool, update: bool
) -> list[str]:
    """Return the name of the lock, if it was not current."""
    from vbuild.commands.pin.requirements import changes, lock_requirements
    from vbuild.core.errors import InputError
    from vbuild.core.manifest.lock import Lock
    from vbuild.core.text import shown, write_atomically

    name = shown(manifest.lock_path)
    try:
        old = manifest.lock or Lock()
    except InputError:
        if not update:
            raise
        old = Lock()
    if check and not manifest.lock:
        common.tell(f"There is no {name}, so only the images were checked.")
        return []
    new = lock_requirements(manifest, options, old, common.warn, update=update or check)
    for line in changes(old, new):
        click.echo(line.replace(": moved", ": would move") if check else line)
    if new == old:
        return []
    if not check:
        write_atomically(manifest.lock_path, new.as_text().encode())
    return [name]
