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
    from vbuild.doctor import examine
    from vbuild.manifest import manifest_here
    from vbuild.manifest.models import Settings
    from vbuild.plan import Selection, all_targets, select

    settings, platforms = Settings(), []
    if path := manifest or manifest_here(Path.cwd()):
        loaded = common.load(path)
        settings = select(loaded, Selection())[0].settings
        platforms = sorted({target.platform for target in all_targets(loaded)})
    findings, notes, code = examine(
        builder, settings.job_memory_gb, settings.nvcc_threads, platforms
    )
    for note in notes if common.debugging() else ():
        common.say("debug", note)
    if as_json:
        common.print_json(findings=[finding._asdict() for finding in findings])
    for finding in () if as_json else findings:
        click.echo(f"{finding.status:<8} {finding.name:<11} {finding.message}")
        if finding.hint:
            click.echo(f"{'':<20} {finding.hint}")
    sys.exit(code)
