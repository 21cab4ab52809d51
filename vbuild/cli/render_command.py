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
@click.option(
    "--force", is_flag=True, help="Overwrite files that were edited, or that vbuild did not write."
)
@common.manifest_option
@common.debug_option
def command(check: bool, force: bool, manifest: Path | None) -> None:
    """Write the Dockerfiles, the bake file and the pipeline.

    \b
    Example:
      vbuild render --check
    """
    from vbuild.core.jobs.projects import open_project
    from vbuild.core.render import disk, render_files
    from vbuild.core.text import shown

    loaded = common.load(manifest)
    differences = disk.compare(render_files(loaded, open_project(loaded), common.warn), loaded)
    if not differences:
        common.tell("The rendered files are up to date.")
    elif check:
        for difference in differences:
            if difference.kind == "stale":
                click.echo(difference.diff(), nl=False)
            else:
                click.echo(f"{shown(difference.path)} is {difference.kind}")
        common.say("error", "the rendered files are out of date\n  Run `vbuild render`.")
        sys.exit(1)
    else:
        disk.apply(differences, common.tell, force=force)
