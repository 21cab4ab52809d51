import re
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vbuild.cli import common, engine_options
from vbuild.cli.engine_options import many
from vbuild.core.errors import VbuildError

if TYPE_CHECKING:
    from vbuild.commands.install.choice import Chooser


def _image(context: click.Context, option: click.Parameter, name: str | None) -> str | None:
    if name and not re.fullmatch(r"[A-Za-z0-9][\w./:@-]*", name, re.ASCII):
        raise click.BadParameter(f'"{name}" is not the name of an image')
    return name


class _Repeatable(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["words"] = ["vbuild", "install", *args]
        return super().parse_args(ctx, args)


@click.command("install", cls=_Repeatable)
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option(
    "-e", "--editable", is_flag=True, help="Take Python files and data from the checkout itself."
)
@click.option(
    "--python",
    metavar="PATH",
    help="The environment, or its interpreter. Default: the active virtual or conda one.",
)
@click.option("--out-dir", type=common.PATH, help="Keep the wheels in this folder too.")
@click.option("--cuda", metavar="X.Y", help="The CUDA release. Default: torch's, or the driver's.")
@click.option("--cpu", is_flag=True, help="Build without CUDA.")
@many("--gpu-archs", metavar="LIST", help="The GPUs to build for. Default: this machine's.")
@click.option(
    "--builder-image", metavar="IMAGE", callback=_image, help="The manylinux image to compile in."
)
@click.option(
    "--manifest", type=common.PATH, help="Take the settings from this manifest, which has SOURCE."
)
@click.option("--dry-run", is_flag=True, help="Print the choice, and build nothing.")
@common.json_option
@engine_options.progress_option
@engine_options.jobs_option
@common.lock_timeout_option
@engine_options.cache_options
@engine_options.access_options
@common.debug_option
def command(
    sources: tuple[str, ...],
    editable: bool,
    python: str | None,
    manifest: Path | None,
    dry_run: bool,
    as_json: bool,
    **values: Any,
) -> None:
    """Build packages for an environment, its torch and this machine's GPUs, and install them there.

    A SOURCE is a requirement, an archive's URL, a git URL or a folder.

    \b
    Examples:
      vbuild install flash-attn==2.8.3
      vbuild install -e . --cache-from registry.example.com/mypkg-cache
    """
    from vbuild.commands.install import install
    from vbuild.commands.install.installer import Installer
    from vbuild.commands.install.packages import BuildFailedError, Maker
    from vbuild.commands.install.requests import read_wanted
    from vbuild.core.host import state
    from vbuild.core.host.locks import Locks
    from vbuild.core.jobs.options import Options
    from vbuild.core.jobs.publishing import check_writable
    from vbuild.core.report.words import table
    from vbuild.core.text import shown, write_atomically

    wanted = [read_wanted(text, editable=editable) for text in dict.fromkeys(sources)]
    chooser = _take_choice(python, values)
    env, options = chooser.env, Options(**values, environment=chooser.env.prefix)
    if options.out_dir:
        check_writable(options.out_dir.absolute())
    torch = env.torch.describe() if env.torch else "not installed"
    common.tell(
        table(("into", env.describe()), ("torch", torch), ("GPUs", chooser.describe_gpus()))
    )

    with state.work_folder() as scratch:
        installer = Installer.of(env, options, {}, scratch)
        loaded = common.load(manifest) if manifest else None
        tell, warn = common.tell, common.warn
        words = map(installer.redact, click.get_current_context().meta["words"])
        again = f"cd {shlex.quote(str(Path.cwd()))} && {shlex.join(words)}"
        maker = Maker(chooser, installer, options, loaded, editable, dry_run, again, tell, warn)
        packages, installed, status = [], [], 0
        try:
            for one in wanted:
                common.tell("")
                try:
                    packages.append(maker.make(one))
                except VbuildError as error:
                    error.where = error.where or one.text
                    raise
            packages += [] if dry_run else maker.dependencies(packages)
        except BuildFailedError:
            status = max(result.error.exit_code if result.error else 1 for result in maker.results)
        if not (status or dry_run):
            with Locks.of_command(options.lock_timeout, tell).install(env.prefix):
                installed = install(packages, installer, warn, has_gpu=bool(chooser.gpus))
        kept = []
        for wheel in (w for one in packages for w in (one.wheel, *one.required) if w):
            if options.out_dir and not status:
                write_atomically(options.out_dir / wheel.name, wheel)
                kept.append(options.out_dir.absolute() / wheel.name)

    if as_json:
        common.print_json(
            python=str(env.python),
            installed=[one._asdict() for one in installed],
            wheels=list(map(str, kept)),
            targets=[result.as_json() for result in maker.results],
        )
    else:
        for done in installed:
            click.echo(f"{done.name}=={done.version}{' (editable)' * done.editable}")
        for path in kept:
            common.tell(f"Kept {shown(path)}")
    if not (status or dry_run):
        common.tell(f"Installed into {env.prefix}" if installed else "All is installed already.")
    sys.exit(status)


def _take_choice(python: str | None, values: dict[str, Any]) -> "Chooser":
    """Move the flags that overrule the choice out of `values`."""
    from vbuild.commands.init.flags import Asked
    from vbuild.commands.install.choice import Chooser
    from vbuild.commands.install.environment import find_environment
    from vbuild.core.jobs.overrides import gpu_setting

    cuda, cpu, image = values.pop("cuda"), values.pop("cpu"), values.pop("builder_image")
    gpus = values.pop("gpu_archs") or gpu_setting(values["build_arg"]).get("gpu_archs", ())
    if cpu and (cuda or gpus):
        raise click.UsageError("--cpu cannot be used with --cuda or --gpu-archs.")
    asked = Asked(cuda=[cuda] if cuda else [], gpu_archs=gpus).normalised()
    env = find_environment(python)
    return Chooser(env, next(iter(asked.cuda), None), cpu, asked.gpu_archs, image)
