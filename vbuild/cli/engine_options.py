"""The options of the commands that build: how they reach a builder, a network and secrets."""

from typing import Any

import click

from vbuild.cli import common
from vbuild.cli.common import machine_option


def many(*names: str, **settings: Any) -> common.Decorator:
    return click.option(*names, multiple=True, **settings)


def _scope(context: click.Context, option: click.Parameter, name: str | None) -> str | None:
    if name and not (name.isascii() and name.replace("-", "").isalnum()):
        raise click.BadParameter("use only letters, digits and dashes")
    return name


COUNT = click.IntRange(1, 4096)
jobs_option = machine_option(
    "--jobs",
    type=COUNT,
    metavar="N",
    help="How many compilers to run at once. Default: as many as CPUs and memory allow.",
)
cache_options = common.options(
    click.option(
        "--no-cache",
        is_flag=True,
        help="Compile everything again, and leave the caches as they are.",
    ),
    click.option(
        "--pull",
        is_flag=True,
        help="Look for newer base images and, without a lock, for newer requirements and sources.",
    ),
    machine_option(
        "--ccache-remote",
        metavar="URL",
        help="Share compiled objects through this ccache server, such as Redis.",
    ),
    many(
        "--cache-from",
        metavar="PLACE",
        help="Import caches from a registry repository, or from type=local,src=FOLDER.",
    ),
)
progress_option = machine_option(
    "--progress",
    type=click.Choice(["auto", "tty", "plain", "quiet"]),
    default="auto",
    help="tty: a live row for each target. plain: the whole log. quiet: only the result.",
)
# What fetching a package's "source" needs.
source_options = common.options(
    many("--secret", metavar="id=ID,src=FILE", help="Give the build a secret."),
    many("--ssh", metavar="default", help="Give the build an SSH agent or key."),
    machine_option(
        "--ca-bundle",
        type=common.EXISTING_FILE,
        help="The CA certificates that builds trust, in place of the usual ones.",
    ),
    machine_option("--index-url", metavar="URL", help="The package index, in place of PyPI."),
    machine_option(
        "--extra-index-url",
        multiple=True,
        metavar="URL",
        help="Another package index, which is searched first.",
    ),
)
access_options = common.options(
    machine_option(
        "--cache-scope",
        metavar="NAME",
        callback=_scope,
        help="Share the builder's caches only with builds of this scope.",
    ),
    common.builder_option,
    many("--build-arg", metavar="NAME=VALUE", help="Set a build argument."),
    machine_option("--network", metavar="MODE", help="The build's network: default, host or none."),
    common.mirror_option,
    source_options,
    machine_option("--torch-index-url", metavar="URL", help="The package index for torch."),
    machine_option("--ccache-url", metavar="URL", help="Where to download ccache's archive."),
    machine_option("--rust-url", metavar="URL", help="A mirror of static.rust-lang.org."),
    machine_option(
        "--python-url", metavar="URL", help="Where to download Python for a runtime image."
    ),
)
