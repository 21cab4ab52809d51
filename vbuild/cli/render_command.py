import sys
from pathlib import Path

import click

from vbuild.cli import common


@click.command("render")
@click.option(
    "--check",
    is_flag=True,
    help="Write nothing. Show which files are out of date, and exit 1 if any is.",
)
@click.option("--force", is_flag=True, help="Overwrite files that vbuild did not generate.")
@common.manifest_option
@common.debug_option
def command(check: bool, force: bool, manifest: Path | None) -> None:
    """Write the Dockerfiles, the bake file and the pipeline.

    \b
    Example:
      vbuild render --check
    """
    from vbuild.project import read_project
    from vbuild.render import disk, layout, render_files
    from vbuild.text import shown

    loaded = common.load(manifest)
    differences = disk.compare(render_files(loaded, read_project(loaded), common.warn), loaded)
    if not differences:
        click.echo("The rendered files are up to date.", err=True)
    elif check:
        for difference in differences:
            if difference.kind == "stale":
                click.echo(difference.diff(), nl=False)
            else:
                click.echo(f"{shown(difference.path)} is {difference.kind}")
        common.say("error", "the rendered files are out of date\n  Run `vbuild render`.")
        sys.exit(1)
    else:
        disk.apply(differences, force=force)
        old_folder = layout.folder(loaded) / layout.OLD_PROGRAMS_FOLDER
        if any(difference.path.parent == old_folder for difference in differences):
            disk.remove_old_folder(loaded)
        lines = (
            f"removed the programs in {shown(old_folder)}"
            if difference.path.parent == old_folder and difference.new is None
            else f"{'removed' if difference.new is None else 'wrote'} {shown(difference.path)}"
            for difference in differences
        )
        click.echo("\n".join(dict.fromkeys(lines)), err=True)
