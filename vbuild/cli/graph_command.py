from pathlib import Path

import click

from vbuild.cli import common


@click.command("graph")
@click.argument("dockerfile", type=common.PATH, required=False)
@click.option(
    "--format",
    "form",
    type=click.Choice(["tree", "mermaid"]),
    default="tree",
    show_default=True,
    help="A tree for the terminal, or a Mermaid flowchart.",
)
@common.manifest_option
@common.debug_option
def command(dockerfile: Path | None, form: str, manifest: Path | None) -> None:
    """Draw a Dockerfile's stages, their edges and their locked caches.

    The default is the Dockerfile that the manifest renders, or else ./Dockerfile.

    \b
    Example:
      vbuild graph docker/Dockerfile --format mermaid
    """
    from vbuild.commands.lint.default import dockerfile_to_draw
    from vbuild.core.dockerfile import parse
    from vbuild.core.dockerfile.drawing import as_mermaid, as_tree
    from vbuild.core.dockerfile.graph import stage_graph

    graph = stage_graph(parse(*dockerfile_to_draw(dockerfile, manifest)))
    click.echo(as_tree(graph) if form == "tree" else as_mermaid(graph))
