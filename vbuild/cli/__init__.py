"""The command line: a module for each command, which imports its work only when it runs."""

import gc
import os
import signal
import sys
from importlib import import_module
from types import FrameType
from typing import NoReturn

import click

from vbuild import __version__
from vbuild.cli.common import debugging, say
from vbuild.core.errors import EngineError, VbuildError

COMMANDS = (
    *("init", "list", "render", "build", "install", "shell", "test", "audit", "report"),
    *("release", "index", "pipeline", "lint", "graph", "pin", "cache", "status", "doctor"),
)
# These commands take host locks or talk to Docker, so they need POSIX.
_NEED_UNIX = (
    *("build", "install", "shell", "test", "release", "index", "pin", "cache", "status"),
    *("doctor", "report"),
)


def _leave_closed_pipe() -> NoReturn:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(128 + signal.SIGPIPE)


class _Commands(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if sys.platform == "win32" and args[0] in _NEED_UNIX and not ctx.resilient_parsing:
            raise EngineError(
                f"`vbuild {args[0]}` does not run on Windows itself",
                hint="Install vbuild inside WSL 2, and turn on Docker Desktop's WSL integration.",
            )
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # click would exit with 1, which in vbuild means that a build or a check failed.
            _leave_closed_pipe()

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"vbuild.cli.{cmd_name}_command").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="vbuild", message="%(prog)s %(version)s")
@click.option("--debug", is_flag=True, expose_value=False, help="Show tracebacks and details.")
def cli() -> None:
    """Checked manylinux wheels for CUDA, C++ and Rust packages, from one versions.json.

    \b
    Example:
      vbuild init
      vbuild build --cuda 12.9
    """


def _exit_on_signal(number: int, _: FrameType | None) -> NoReturn:
    sys.exit(128 + number)


def main() -> NoReturn:
    # Start-up is mostly imports, which make many objects and no garbage. This saves a fifth of it.
    gc.set_threshold(200_000)
    # Without this, pydantic reads the metadata of every installed package to find plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _exit_on_signal)
    # Under nohup, SIGHUP is ignored and must stay so.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, _exit_on_signal)
    try:
        try:
            cli.main(prog_name="vbuild")
        finally:
            gc.freeze()
            sys.stdout.flush()
    except BrokenPipeError:
        _leave_closed_pipe()
    except Exception as error:
        if debugging():
            import traceback

            traceback.print_exc()
        _fail(error)
    sys.exit(0)


def _fail(error: Exception) -> NoReturn:
    if isinstance(error, OSError):
        error = VbuildError(error.strerror or str(error), where=error.filename)
    elif not isinstance(error, VbuildError):
        hint = "This is a fault in vbuild. Run it again with --debug, and report what that prints."
        error = VbuildError(f"{type(error).__name__}: {error}", hint=hint)
    say("error", str(error))
    sys.exit(error.exit_code)
