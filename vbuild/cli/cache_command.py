from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from vbuild.cli import common

if TYPE_CHECKING:
    from vbuild.commands.caches import Cache

_shared = common.options(
    click.argument("globs", nargs=-1, metavar="[GLOB]..."),
    common.builder_option,
    common.manifest_option,
    common.json_option,
    common.debug_option,
)


@click.group("cache")
def command() -> None:
    """List and prune this project's caches.

    \b
    Example:
      vbuild cache prune 'build/*'
    """


def _show(caches: list[Cache], as_json: bool, verb: str) -> None:
    from vbuild.core.report.words import size, table

    if as_json:
        common.print_json(caches=[cache.as_json() for cache in caches])
    elif caches:
        rows = [(c.name, c.builder.name, size(c.record.size), c.record.last_used) for c in caches]
        click.echo(table(("cache", "builder", "size", "last used"), *rows))
    total = size(sum(cache.record.size for cache in caches))
    common.tell(f"{verb} {len(caches)} caches, {total}.")


@command.command("list")
@_shared
def list_caches(
    globs: tuple[str, ...], builder: tuple[str, ...], manifest: Path | None, as_json: bool
) -> None:
    """Show the caches, or those that match a glob.

    \b
    Example:
      vbuild cache list 'ccache/*'
    """
    from vbuild.commands.caches import find_caches
    from vbuild.core.engine.discovery import find_builders
    from vbuild.core.jobs.projects import open_project

    project = open_project(common.load(manifest), targets=())
    _show(find_caches(project.name, find_builders(builder), globs), as_json, "Found")


@command.command("prune")
@_shared
@common.lock_timeout_option
def prune_caches(
    globs: tuple[str, ...],
    builder: tuple[str, ...],
    manifest: Path | None,
    as_json: bool,
    lock_timeout: float | None,
) -> None:
    """Remove the caches, once the project's builds have ended.

    \b
    Example:
      vbuild cache prune '*/cu128-*'
    """
    from vbuild.commands.caches import prune
    from vbuild.core.engine.discovery import find_builders
    from vbuild.core.jobs.projects import open_project
    from vbuild.core.report.words import size

    project = open_project(common.load(manifest), targets=())
    done = prune(project.name, find_builders(builder), globs, lock_timeout, common.tell)
    for cache in done.left:
        why = (
            "a build from elsewhere is using it"
            if cache.record.is_in_use
            else "the builder kept it. `docker buildx prune` removes it, but on the containerd "
            "image store that costs every project its tool layers"
        )
        common.warn(f"{cache.name} stays: {why}")
    if globs and not (done.removed or done.left or done.archive_bytes):
        common.warn("no cache matches. A name is TOOL/SCOPE, as in 'build/*' or '*/cpu-*'")
    _show(done.removed, as_json, "Removed")
    for image in done.images:
        common.tell(f"Removed the engine's copy of {image}.")
    if done.archive_bytes:
        common.tell(f"Removed vbuild's copies of the sources, {size(done.archive_bytes)}.")
