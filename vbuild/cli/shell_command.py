import sys
from typing import Any

import click

from vbuild.cli import common, engine_options
from vbuild.core.errors import InputError

_COMMAND = "vbuild.shell.command"


class _WithCommand(click.Command):
    """Splits off the command after `--`. click would drop the `--` and take it for a target."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        ctx.meta[_COMMAND] = args[at + 1 :]
        return super().parse_args(ctx, args[:at])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["[OPTIONS]", "[TARGET]", "[-- COMMAND...]"]


@click.command("shell", cls=_WithCommand)
@common.selection_options
@engine_options.progress_option
@common.lock_timeout_option
@engine_options.access_options
@common.debug_option
def command(**values: Any) -> None:
    """Open a shell, or run one command, where a target compiles.

    It has copies of the sources and of the last build's folder. In it, `rebuild` runs the backend.

    \b
    Examples:
      vbuild shell cu129-cp312-x86_64
      vbuild shell --cpu -- cat /build/last-build.log
    """
    import platform

    from vbuild.commands.shell import open_shell
    from vbuild.core.jobs.options import Options
    from vbuild.core.jobs.overrides import gpu_setting
    from vbuild.core.jobs.projects import open_project
    from vbuild.core.jobs.run import Run
    from vbuild.core.plan import select
    from vbuild.core.render.packages import with_companions

    loaded, selection = common.take_selection(values, **gpu_setting(values["build_arg"]))
    try:
        targets = select(loaded, selection)
    except InputError as error:
        error.hint = f"{error.hint} A command goes after `--`." if selection.names else error.hint
        raise
    here = platform.machine().replace("arm64", "aarch64")
    targets = [target for target in targets if not target.package] or targets
    target, *others = [target for target in targets if target.arch == here] or targets
    if any(other.family != target.family for other in others) or len(selection.names) > 1:
        raise InputError(
            "a shell is for one target, and several are selected",
            hint=f"Name one, such as {target.name}. A command goes after `--`.",
        )
    if target.settings.dockerfile:
        raise target.variant.error(
            "dockerfile",
            "vbuild cannot open a shell in a Dockerfile of your own",
            "`docker buildx debug` can.",
        )
    if others:
        common.tell(f"Taking {target.name}, the first of {len(others) + 1} targets.")
    options = Options(**values)
    project = open_project(loaded, with_companions(loaded, [target]), options)
    run = Run(loaded, project, [target], options, common.warn)
    sys.exit(open_shell(run, click.get_current_context().meta[_COMMAND]))
