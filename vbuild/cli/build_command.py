import re
import sys
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from vbuild.cli import common, engine_options
from vbuild.cli.common import machine_option
from vbuild.cli.engine_options import many

_IMPLY_IMAGE = ("image", "image_name", "tag", "push", "sbom", "provenance")
_DOCKERFILE = click.Path(exists=True, dir_okay=False, resolve_path=True)


def _flag(name: str, help: str) -> common.Decorator:
    return click.option(name, is_flag=True, help=help)


def _stage(context: click.Context, option: click.Parameter, name: str | None) -> str | None:
    if name and not re.fullmatch(r"[A-Za-z][\w.-]*", name, re.ASCII):
        raise click.BadParameter(f'"{name}" cannot name a stage')
    return name


def _shard(context: click.Context, option: click.Parameter, text: str | None) -> object:
    from vbuild.common.protocol.arguments import Shard

    try:
        return None if text is None else Shard.parse(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


def _minutes(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 < value <= 100_000:
        raise click.BadParameter("it must be over 0, and at most 100000")
    return value


def _check_conflicts(values: dict[str, Any]) -> None:
    compiling = ("sdist", "no_cache", "verify")
    for mode, why, others in (
        ("shard", "makes no wheel", (*_IMPLY_IMAGE, *compiling, "from_wheels")),
        ("from_wheels", "compiles nothing", compiling),
    ):
        for name in others:
            if values[mode] and values[name]:
                first, second = (f"--{word.replace('_', '-')}" for word in (mode, name))
                raise click.UsageError(f"{first} {why}, so it cannot be used with {second}.")
    if values["shard"] and not (values["cache_to"] or values["ccache_remote"]):
        raise click.UsageError("--shard needs --cache-to or --ccache-remote, for its objects.")


def _attestation(name: str, what: str) -> common.Decorator:
    help = f"Attach {what} to images, as docker's flag does. Implies --image."
    return click.option(name, metavar="VALUE", help=help)


def _check_alone(context: click.Context, name: str) -> None:
    for other in context.command.params:
        source = context.get_parameter_source(other.name or "")
        # click 8.2 reports an empty list of targets as given on the command line.
        given = source is ParameterSource.COMMANDLINE and context.params.get(other.name or "")
        if given and other.name != name:
            raise click.UsageError(f"--{name} cannot be used with {other.get_error_hint(context)}.")


@click.command("build")
@common.selection_options
@click.option("--out-dir", type=common.PATH, help="Where wheels go. Default: the project's dist.")
@_flag("--keep-going", "After a failure, finish the other targets.")
@_flag("--require-clean", "Refuse a checkout with uncommitted changes.")
@common.release_tag_option
@_flag("--sdist", "Make the source archive too, and check that each wheel builds from it.")
@_flag("--verify", "Also build with no cache, and fail unless the bytes are the same.")
@click.option(
    "--from-wheels",
    type=common.EXISTING_FOLDER,
    help="Compile nothing: check the wheels in this folder, and put those into the images.",
)
@_flag("--dry-run", "Print each target's settings and docker commands, without cache flags.")
@common.json_option
@engine_options.progress_option
@click.option(
    "-f",
    "--file",
    "dockerfile",
    type=_DOCKERFILE,
    help="Build this Dockerfile in place of vbuild's.",
)
@click.option(
    "--target",
    "stage",
    metavar="STAGE",
    callback=_stage,
    help="The stage of that Dockerfile to build.",
)
@click.option(
    "--wheel-dir", metavar="FOLDER", help="The folder in which that stage leaves its wheels."
)
@_flag("--image", "Build runtime images too.")
@many("--image-name", metavar="NAME", help='Build only this entry of "images". Implies --image.')
@many(
    "-t",
    "--tag",
    metavar="NAME",
    help="The image's name, in place of the manifest's tags. Implies --image.",
)
@_flag("--push", "Push the images. Implies --image.")
@click.option(
    "--join",
    type=common.EXISTING_FOLDER,
    help="Build nothing: push manifest lists for the --json results in this folder.",
)
@_attestation("--sbom", "an SBOM")
@_attestation("--provenance", "provenance")
@engine_options.jobs_option
@machine_option(
    "--max-builds",
    type=engine_options.COUNT,
    default=8,
    metavar="N",
    help="The most builds that may run at once on this host. Default: 8.",
)
@common.lock_timeout_option
@engine_options.cache_options
@many(
    "--cache-to",
    metavar="PLACE",
    help="Export caches to a registry repository, or to type=local,dest=FOLDER.",
)
@click.option(
    "--shard",
    metavar="I/N",
    callback=_shard,
    help="Make no wheel: compile the Ith of N shares, and export its objects.",
)
@click.option(
    "--time-limit",
    type=float,
    metavar="MINUTES",
    callback=_minutes,
    help="Stop in time to export the compiler cache, and exit with 4.",
)
@engine_options.access_options
@common.debug_option
def command(dry_run: bool, as_json: bool, join: Path | None, **values: Any) -> None:
    """Build checked wheels, and runtime images.

    A TARGET is a name or a glob. With no variant named, the manifest's default one is built.

    \b
    Examples:
      vbuild build --cuda 12.9 --python 3.12
      vbuild build --all --keep-going
      vbuild build --cpu -t mypkg:dev
    """
    if join:
        _check_alone(click.get_current_context(), "join")
        from vbuild.core.jobs.images.manifest_lists import join_results

        click.echo("\n".join(join_results(join)))
        return

    _check_conflicts(values)

    from vbuild.core.errors import TimeLimitError
    from vbuild.core.jobs.dry_run import list_commands
    from vbuild.core.jobs.options import Options
    from vbuild.core.jobs.overrides import gpu_setting
    from vbuild.core.jobs.projects import open_project
    from vbuild.core.jobs.rendered.shard import shardable
    from vbuild.core.jobs.reporting import saving_refusal
    from vbuild.core.jobs.run import Run
    from vbuild.core.jobs.run_build import run_build
    from vbuild.core.plan import rendered_targets, select
    from vbuild.core.render.packages import with_companions, with_required
    from vbuild.core.report.results import TargetResult, products
    from vbuild.core.text import shown

    own = {name: values.pop(name) for name in ("dockerfile", "stage", "wheel_dir")}
    flags = {name: str(value) for name, value in own.items() if value}
    loaded, selection = common.take_selection(values, **flags, **gpu_setting(values["build_arg"]))
    targets = select(loaded, selection)
    values["image"] = any(values[name] for name in _IMPLY_IMAGE)
    options = Options(**values, package=selection.package)
    with saving_refusal(loaded.root, () if dry_run else targets, options):
        project = open_project(loaded, with_companions(loaded, targets), options)
        targets = (shardable if values["shard"] else with_required)(loaded, project, targets)
        run = Run(loaded, project, targets, options, common.warn)
        if run.options.from_wheels:
            from vbuild.commands.built_wheels import newest_wheel

            run.given_wheels = {t.name: newest_wheel(run, t) for t in rendered_targets(targets)}
        if dry_run:
            results, lines = [TargetResult(target.name) for target in targets], list_commands(run)
        else:
            named = bool(selection.arch) or any(
                target.name in selection.names for target in targets
            )
            results = run_build(run, archs_named=named)
            lines = [*products(results), *map(shown, run.sdists.values())]
    if as_json:
        paths = {key: str(path) for key, path in run.sdists.items()}
        more: dict[str, object] = {"sdist": paths.pop(None, None)} if run.options.sdist else {}
        more |= {"package_sdists": paths} if paths else {}
        common.print_json(targets=[result.as_json() for result in results], **more)
    elif lines:
        click.echo("\n".join(lines))
    if run.stop.signal:
        sys.exit(128 + run.stop.signal)
    codes = {result.error.exit_code for result in results if result.error}
    # A real failure outranks the time limit, or a script that retries on timeouts would never end.
    sys.exit(max(codes - {TimeLimitError.exit_code} or codes, default=0))
