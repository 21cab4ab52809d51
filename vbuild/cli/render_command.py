import sys
from pathlib import Path

import click

from vbuild.cli import common


@click.command("render")
@click.option("--check", is_flag=True, help="Write nothing: show what differs, and exit 1 if any.")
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
    differences = disk.compare(render_files(loaded, read_project(loaded)), layout.folder(loaded))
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
        steps = layout.folder(loaded) / layout.STEPS_DIR
        lines = (
            f"{'removed' if d.new is None else 'wrote'} "
            + (
                f"{shown(steps)}/"
                if d.path.parent == steps and d.new is not None
                else shown(d.path)
            )
            for d in differences
        )
        click.echo("\n".join(dict.fromkeys(lines)), err=True)
