from pathlib import Path
from typing import Any

import click

from vbuild.cli import common


@click.command("report")
@common.selection_options
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Also write a page with a timeline, and a map of the wheel's size.",
)
@common.json_option
@common.debug_option
def command(html: Path | None, as_json: bool, **values: Any) -> None:
    """Show where the last build's time, memory and size went.

    With no target named, it shows those of the last `vbuild build`.

    \b
    Example:
      vbuild report --html report.html
    """
    from vbuild.commands.report import last_builds, page, text
    from vbuild.commands.report.figures import Report
    from vbuild.core.text import shown, write_atomically

    reports = [Report.of(build) for build in last_builds(*common.take_selection(values))]
    if html:
        write_atomically(html, page.render(reports).encode(errors="replace"))
    if as_json:
        common.print_json(targets=[report.as_json() for report in reports])
    else:
        click.echo("\n\n".join(map(text.render, reports)))
    if html:
        common.tell(f"wrote {shown(html)}")
