from pathlib import Path
from typing import Any

import click

from vbuild.cli import common, engine_options


@click.command("init")
@click.option(
    "--from",
    "sources",
    multiple=True,
    metavar="SOURCE",
    help="Build someone else's package: a requirement, an archive's URL or a git URL.",
)
@click.option("--cuda", multiple=True, metavar="X.Y", help="Build for this CUDA release.")
@click.option("--cpu", is_flag=True, help="Build without CUDA.")
@click.option("--python", multiple=True, metavar="X.Y", help="Build for this Python.")
@click.option("--torch", multiple=True, metavar="X.Y.Z", help="Build on this torch.")
@click.option(
    "--gpu-archs",
    multiple=True,
    metavar="LIST",
    help='The GPUs to build for, such as "8.0 9.0+PTX".',
)
@click.option(
    "--ci",
    type=click.Choice(["github", "buildkite"]),
    help="The CI pipeline that render writes. Default: by which of .github and .buildkite exist.",
)
@click.option(
    "--ignore-dockerfile",
    is_flag=True,
    help="Use vbuild's Dockerfiles, even beside vLLM's kind of docker/versions.json.",
)
@click.option(
    "--target",
    "stage",
    metavar="STAGE",
    help="With vLLM's kind of docker/versions.json: the stage that builds the wheel.",
)
@click.option(
    "--wheel-dir", metavar="FOLDER", help="The folder in which that stage leaves its wheels."
)
@common.mirror_option
@engine_options.source_options
@common.debug_option
def command(**flags: Any) -> None:
    """Write a versions.json that builds this project, or other people's packages.

    --from, --cuda, --python, --torch and --gpu-archs can be repeated. Beside a manifest, --from
    adds to it.

    \b
    Examples:
      vbuild init --cuda 12.9 --cpu --python 3.12 --python 3.13
      vbuild init --from flash-attn==2.8.3 --gpu-archs 8.9
    """
    from dataclasses import fields

    from vbuild.commands.init import Draft
    from vbuild.commands.init.flags import Asked
    from vbuild.core.jobs.options import Options
    from vbuild.core.report.words import table

    asked = Asked(**{field.name: flags.pop(field.name) for field in fields(Asked)})
    # An index that a variable names belongs to this machine, and stays out of the manifest.
    origin = click.get_current_context().get_parameter_source
    typed = [name for name in flags if origin(name) == click.core.ParameterSource.COMMANDLINE]
    draft = Draft(Path.cwd(), asked, Options(**flags), Options(**{n: flags[n] for n in typed}))
    draft.write()
    common.tell(table(*draft.findings))
    for text in draft.manifest.warnings:
        common.warn(text)
    common.tell(f"\nWrote {draft.path.name}. Next: vbuild build")
