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
    diagnoses, notes, code = examine(
        builder, settings.job_memory_gb, settings.nvcc_threads, platforms
    )
    for note in notes if common.debugging() else ():
        common.say("debug", note)
    if as_json:
        common.print_json(diagnoses=[diagnosis._asdict() for diagnosis in diagnoses])
    for diagnosis in () if as_json else diagnoses:
        click.echo(f"{diagnosis.status:<8} {diagnosis.name:<11} {diagnosis.message}")
        if diagnosis.hint:
            click.echo(f"{'':<20} {diagnosis.hint}")
    sys.exit(code)
