from pathlib import Path
from typing import Any

import click

from vbuild.cli import common


@click.command("init")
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
    "--target",
    "stage",
    metavar="STAGE",
    help="With vLLM's kind of docker/versions.json: the stage that builds the wheel.",
)
@click.option(
    "--wheel-dir", metavar="FOLDER", help="The folder in which that stage leaves its wheels."
)
@common.mirror_option
@common.debug_option
def command(**flags: Any) -> None:
    """Write a versions.json that builds this project.

    --cuda, --python, --torch and --gpu-archs can be repeated.

    \b
    Example:
      vbuild init --cuda 12.9 --cpu --python 3.12 --python 3.13
    """
    from vbuild.commands.init import Asked, Draft
    from vbuild.core.report.words import table

    draft = Draft(Path.cwd(), Asked(**flags))
    draft.write()
    common.tell(table(*draft.findings))
    for text in draft.manifest.warnings:
        common.warn(text)
    common.tell(f"\nWrote {draft.path.name}. Next: vbuild build")
