import sys
from pathlib import Path

import click

from vbuild.cli import common


@click.command("audit")
@click.argument("wheels", nargs=-1, required=True, metavar="WHEEL...", type=common.EXISTING_FILE)
@click.option(
    "--manylinux",
    metavar="2_28",
    help="A manylinux policy that the wheel must meet, besides its own tag.",
)
@click.option(
    "--external-lib",
    multiple=True,
    metavar="GLOB",
    help="A library that the wheel may need without bundling it.",
)
@click.option(
    "--against",
    type=common.EXISTING_FILE,
    metavar="OLD.whl",
    help="Also list what each wheel and its kernels have lost or gained since this one.",
)
@click.option("--kernels", is_flag=True, help="Also list each kernel, with its size and its GPUs.")
@common.json_option
@common.debug_option
def command(
    wheels: tuple[Path, ...],
    manylinux: str | None,
    external_lib: tuple[str, ...],
    against: Path | None,
    kernels: bool,
    as_json: bool,
) -> None:
    """Check any wheel, without Docker or CUDA.

    \b
    Examples:
      vbuild audit dist/*.whl --manylinux 2_28
      vbuild audit dist/*.whl --kernels
      vbuild audit dist/*.whl --against old/mypkg-1.0-cp312-cp312-manylinux_2_28_x86_64.whl
    """
    from vbuild.commands.audit import audit_wheel, read_old_wheel, read_policy

    policy = read_policy(manylinux) if manylinux else None
    old = read_old_wheel(against) if against else None
    verdicts = []
    for wheel in wheels:
        verdicts.append(verdict := audit_wheel(wheel, policy, external_lib, old, kernels=kernels))
        if not as_json:
            click.echo(str(verdict))
    if as_json:
        common.print_json(wheels=[verdict.as_json() for verdict in verdicts])
    sys.exit(max(verdict.exit_code for verdict in verdicts))
