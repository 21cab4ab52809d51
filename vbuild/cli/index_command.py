from pathlib import Path
from urllib.parse import urlsplit

import click

from vbuild.cli import common


def _url(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    try:
        parts = urlsplit(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error
    if parts.scheme not in ("http", "https") or not parts.hostname or set(text) & {*"?# \t\r\n"}:
        raise click.BadParameter("write it as https://HOST/FOLDER, without a query")
    if "@" in parts.netloc:
        raise click.BadParameter("it contains a login, which the index would make public")
    return text


@click.command("index")
@click.argument(
    "folders", nargs=-1, required=True, type=common.EXISTING_FOLDER, metavar="FOLDER..."
)
@click.option(
    "--out-dir",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder of the index. An existing index there is added to.",
)
@click.option(
    "--base-url",
    metavar="URL",
    callback=_url,
    help="Link to the wheels at this URL, and do not copy them.",
)
@common.allow_missing_option
@common.expected_profile_option
@common.manifest_option
@common.json_option
@common.debug_option
def command(
    folders: tuple[Path, ...],
    out_dir: Path,
    base_url: str | None,
    allow_missing: bool,
    profile: str | None,
    manifest: Path | None,
    as_json: bool,
) -> None:
    """Write a package index for pip and uv, with one URL for each variant.

    \b
    Examples:
      vbuild index dist --out-dir site
      vbuild index dist --out-dir site --base-url https://example.com/releases/v1.0
    """
    from vbuild.commands.index import update_index
    from vbuild.commands.index.variants import Release
    from vbuild.core.jobs.projects import open_project
    from vbuild.core.manifest import manifest_here
    from vbuild.core.text import shown

    releases = {}
    if profile or (manifest := manifest or manifest_here(Path.cwd())):
        loaded = common.load(manifest, profile=profile)
        releases = Release.of_each(loaded, open_project(loaded))
    placed = update_index(folders, out_dir, base_url, releases, allow_missing=allow_missing)
    if as_json:
        rows = [
            {
                "wheel": p.wheel.path.name,
                "label": p.label,
                "sha256": p.wheel.sha256,
                "new": p.is_new,
            }
            for p in placed
        ]
        common.print_json(wheels=rows)
    else:
        click.echo("\n".join(sorted({f"{shown(out_dir / one.label)}/" for one in placed})))
    new, given = {p.wheel.path for p in placed if p.is_new}, {p.wheel.path for p in placed}
    common.tell(f"Added {len(new)} of {len(given)} wheels. Next: upload {shown(out_dir)}")
