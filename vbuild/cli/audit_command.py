import sys
from pathlib import Path

import click

from vbuild.cli import common


@click.command("audit")
@click.argument(
    "wheels",
    nargs=-1,
    required=True,
    metavar="WHEEL...",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
)
@click.option("--manylinux", metavar="2_28", help="A policy to meet, besides the wheel's own tag.")
@click.option(
    "--external-lib", multiple=True, metavar="GLOB", help="A library that may stay outside."
)
@common.json_option
@common.debug_option
def command(
    wheels: tuple[Path, ...], manylinux: str | None, external_lib: tuple[str, ...], as_json: bool
) -> None:
    """Check any wheel, without Docker or CUDA.

    \b
    Example:
      vbuild audit dist/*.whl --manylinux 2_28
    """
    from vbuild.audit import audit_wheel, read_policy

    policy = read_policy(manylinux) if manylinux else None
    verdicts = []
    for wheel in wheels:
        verdicts.append(verdict := audit_wheel(wheel, policy, external_lib))
        if not as_json:
            click.echo(str(verdict))
    if as_json:
        common.print_json(wheels=[verdict.as_json() for verdict in verdicts])
    sys.exit(max(verdict.exit_code for verdict in verdicts))
