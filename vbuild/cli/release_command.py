from pathlib import Path
from typing import Any

import click

from vbuild.cli import common
from vbuild.cli.common import machine_option

_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command("release")
@click.argument(
    "folders", nargs=-1, required=True, type=common.EXISTING_FOLDER, metavar="FOLDER..."
)
@click.option(
    "--out-dir", type=_FOLDER, help="Sort the files into the folders index, github and pypi here."
)
@common.release_tag_option
@click.option(
    "--preview",
    is_flag=True,
    help="For a commit that is no release: check the files, and not what is published.",
)
@common.allow_missing_option
@click.option("--index-dir", type=common.EXISTING_FOLDER, help="A copy of the published index.")
@click.option(
    "--github", metavar="OWNER/REPOSITORY", help="Check the files for the tag's GitHub Release."
)
@machine_option(
    "--pypi-url",
    metavar="URL",
    default="https://pypi.org/simple",
    help="The index that shows what PyPI has, such as TestPyPI's.",
)
@common.expected_profile_option
@common.manifest_option
@common.json_option
@common.debug_option
def command(
    folders: tuple[Path, ...],
    out_dir: Path | None,
    profile: str | None,
    manifest: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Check a release, and show what goes where. This publishes nothing.

    \b
    Example:
      vbuild release dist --release-tag v1.0 --out-dir upload
    """
    from vbuild.commands.release import Asked, plan_release, write_folders
    from vbuild.core.jobs.projects import open_project
    from vbuild.core.report.words import table

    asked, loaded = Asked(**flags), common.load(manifest, profile=profile)
    if asked.github and not (asked.release_tag or asked.preview):
        raise click.UsageError("--github needs --release-tag or --preview.")
    plan = plan_release(loaded, open_project(loaded), folders, asked)
    if out_dir:
        write_folders(plan, out_dir)

    files = [file for file in plan.files if file.content is None]
    if as_json:
        common.print_json(files=[plan.as_json(file) for file in files])
    else:
        click.echo(table(("file", "size", "index", "GitHub", "PyPI"), *map(plan.as_row, files)))
    common.tell("The files have passed." if asked.preview else "The release has passed its checks.")
