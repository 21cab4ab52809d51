from typing import Any

import click

from vbuild.cli import common


@click.command("pipeline")
@common.selection_options
@click.option(
    "--format",
    "kind",
    type=click.Choice(["buildkite", "github"]),
    default="buildkite",
    help="Buildkite's steps, or a matrix for GitHub Actions.",
)
@common.debug_option
def command(kind: str, **values: Any) -> None:
    """Print CI steps for the selected targets.

    \b
    Example:
      vbuild pipeline --profile nightly | buildkite-agent pipeline upload
    """
    import json

    from vbuild.core.jobs.projects import open_project
    from vbuild.core.plan import select
    from vbuild.core.render.ci.buildkite import render_pipeline
    from vbuild.core.render.ci.common import Plan
    from vbuild.core.render.ci.github import github_matrix

    manifest, selection = common.take_selection(values)
    plan = Plan(manifest, open_project(manifest), select(manifest, selection))
    plan.check_image_names()
    if kind == "github":
        click.echo(json.dumps(github_matrix(plan)))
    else:
        click.echo(render_pipeline(plan), nl=False)
