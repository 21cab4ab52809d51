import sys
from pathlib import Path

import click

from vbuild.cli import common


@click.command("doctor")
@common.builder_option
@common.manifest_option
@common.json_option
@common.debug_option
def command(builder: tuple[str, ...], manifest: Path | None, as_json: bool) -> None:
    """Say whether this machine can build, and what to change.

    \b
    Example:
      vbuild doctor --builder arm-box
    """
    from vbuild.commands.doctor import examine
    from vbuild.core.manifest import manifest_here
    from vbuild.core.manifest.models import Settings
    from vbuild.core.plan import Selection, all_targets, select

    settings, platforms = Settings(), []
    if path := manifest or manifest_here(Path.cwd()):
        loaded = common.load(path)
        settings = select(loaded, Selection())[0].settings
        platforms = sorted({target.platform for target in all_targets(loaded)})
    diagnoses, notes, code = examine(builder, settings, platforms)
    if common.debugging():
        for note in notes:
            common.say("debug", note)
    if as_json:
        common.print_json(findings=[diagnosis._asdict() for diagnosis in diagnoses])
    else:
        click.echo("\n".join(map(str, diagnoses)))
    sys.exit(code)
