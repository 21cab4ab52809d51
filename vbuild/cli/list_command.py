from typing import Any

import click

from vbuild.cli import common


@click.command("list")
@common.selection_options
@common.mirror_option
@common.json_option
@common.debug_option
def command(mirror: str | None, as_json: bool, **values: Any) -> None:
    """Show the selected targets, with their GPUs and images.

    \b
    Example:
      vbuild list --all
    """
    from vbuild.core.plan import mirrored, select
    from vbuild.core.report.words import table

    targets = select(*common.take_selection(values))
    if as_json:
        common.print_json(targets=[target.as_json(mirror) for target in targets])
        return
    rows = [
        (
            target.name,
            target.variant.torch or "-",
            " ".join(target.gpu_archs) or "-",
            mirrored(target.builder_image, mirror),
        )
        for target in targets
    ]
    click.echo(table(("target", "torch", "GPUs", "builder image"), *rows))
