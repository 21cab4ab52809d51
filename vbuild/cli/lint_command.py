import sys
from pathlib import Path

import click

from vbuild.cli import common


@click.command("lint")
@click.argument("paths", nargs=-1, type=common.PATH, metavar="[PATH]...")
@click.option("--fix", is_flag=True, help="Add sharing=locked to the caches that need it.")
@click.option("--diff", is_flag=True, help="Write nothing: show what --fix would change.")
@click.option(
    "--lock-all",
    is_flag=True,
    help="Also lock caches that are safe to share, such as those of ccache and uv.",
)
@common.manifest_option
@common.json_option
@common.debug_option
def command(
    paths: tuple[Path, ...],
    fix: bool,
    diff: bool,
    lock_all: bool,
    manifest: Path | None,
    as_json: bool,
) -> None:
    """Find cache-mount hazards and drift in Dockerfiles and CI scripts.

    A PATH is a file or a folder; the default is the current folder. Findings exit 1.

    \b
    Example:
      vbuild lint --fix docker/
    """
    from vbuild.commands.lint.run import lint

    result = lint(paths or [Path()], fix=fix and not diff, lock_all=lock_all, manifest=manifest)
    for text in result.warnings:
        common.warn(text)
    if as_json:
        common.print_json(**result.as_json(with_diff=diff))
    elif diff:
        click.echo(result.diff().encode(errors="surrogateescape"), nl=False)
    if not as_json:
        for violation in result.violations:
            click.echo(violation, err=diff)
    for error in result.errors:
        common.say("error", str(error))
    common.tell(result.summary())
    sys.exit(result.exit_code)
