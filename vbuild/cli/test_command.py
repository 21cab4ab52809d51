import re
import sys
from typing import Any

import click

from vbuild.cli import common, engine_options


@click.command("test")
@common.selection_options
@click.option(
    "--host",
    is_flag=True,
    envvar="VBUILD_TEST_ON_HOST",
    show_envvar=True,
    help="Test without Docker, in a new environment or in that of --python PATH.",
)
@click.option(
    "--out-dir", type=common.PATH, help="Where the wheels are. Default: the project's dist."
)
@common.json_option
@engine_options.progress_option
@common.lock_timeout_option
@engine_options.access_options
@common.debug_option
def command(host: bool, as_json: bool, **values: Any) -> None:
    """Test the built wheels, on this machine's GPU for CUDA.

    With --host, --python also takes an interpreter's path. Its packages are then used, and no
    network is needed. Without a GPU, a CUDA target exits 3.

    \b
    Examples:
      vbuild test --cuda 12.9
      vbuild test --host --python /opt/venv/bin/python
    """
    from vbuild.commands.testing.programs import describe_interpreter
    from vbuild.commands.testing.runner import for_this_machine, run_tests
    from vbuild.core.jobs.options import Options
    from vbuild.core.jobs.projects import open_project
    from vbuild.core.jobs.run import Run
    from vbuild.core.plan import select
    from vbuild.core.render.packages import with_companions
    from vbuild.core.report.words import duration, table

    if host and (values["secret"] or values["ssh"]):
        raise click.UsageError("--host mounts no --secret or --ssh. The test has your environment.")
    interpreter = None
    if paths := [text for text in values["python"] if not re.fullmatch(r"(cp)?[\d.]+t?", text)]:
        if not host or len(values["python"]) > 1:
            raise click.UsageError(f"--python {paths[0]} needs --host, and no other --python.")
        interpreter = describe_interpreter(paths[0])
        values["python"] = (interpreter.version,)
    loaded, selection = common.take_selection(values)
    targets = select(loaded, selection)
    named = bool(selection.arch) or any(target.name in selection.names for target in targets)
    targets = for_this_machine(targets, named=named)
    options = Options(**values)
    project = open_project(loaded, with_companions(loaded, targets), options)
    run = Run(loaded, project, targets, options, common.warn)
    gpu, outcomes = run_tests(run, on_host=host, interpreter=interpreter, say=common.tell)
    rows = [(one.target.name, one.status, duration(one.seconds)) for one in outcomes]
    common.tell("\n" + table(("target", "result", "time"), *rows))
    if as_json:
        common.print_json(
            gpu=gpu and gpu.name,
            gpu_arch=gpu and str(gpu.arch),
            driver=gpu and gpu.driver,
            targets=[outcome.as_json() for outcome in outcomes],
        )
    sys.exit(max((one.error.exit_code for one in outcomes if one.error), default=0))
