from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from vbuild.cli import common

if TYPE_CHECKING:
    from vbuild.commands.caches import Cache
    from vbuild.core.project import Project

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


def _project(manifest: Path | None) -> Project:
    from vbuild.core.project import read_project

    return read_project(common.load(manifest))


def _show(caches: list[Cache], as_json: bool, verb: str) -> None:
    from vbuild.core.report.words import size, table

    if as_json:
        common.print_json(caches=[cache.as_json() for cache in caches])
    elif caches:
        rows = [(c.name, c.builder.name, size(c.record.size), c.record.last_used) for c in caches]
        click.echo(table(("cache", "builder", "size", "last used"), *rows))
    total = size(sum(cache.record.size for cache in caches))
    click.echo(f"{verb} {len(caches)} caches, {total}.", err=True)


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

    _show(find_caches(_project(manifest).name, find_builders(builder), globs), as_json, "Found")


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
    from vbuild.core.report.words import size

    project, builders = _project(manifest), find_builders(builder)
    done = prune(project, builders, globs, lock_timeout, lambda text: click.echo(text, err=True))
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
        click.echo(f"Removed the engine's copy of {image}.", err=True)
    if done.archive_bytes:
        click.echo(f"Removed vbuild's copies of the sources, {size(done.archive_bytes)}.", err=True)
