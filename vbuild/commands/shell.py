"""`vbuild shell`: open a container with a copy of a target's build environment."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from vbuild.commands.built_wheels import newest_wheel
from vbuild.commands.containers import run_container, throwaway_image
from vbuild.common.protocol.arguments import FOR_SHELL, RunArguments
from vbuild.common.protocol.settings import SHELL_START
from vbuild.core.engine.solve import Request
from vbuild.core.jobs.job import Job
from vbuild.core.jobs.rendered.other_packages import with_wheels
from vbuild.core.jobs.run import Run

_AGENT = "/run/ssh-agent"
_ENTER = (
    ". /opt/vbuild/env.sh && vbuild-step enter-shell </dev/null >&2 && "
    f'. {SHELL_START} && exec "$@"'
)


def open_shell(run: Run, command: Sequence[str]) -> int:
    """Run the command, or a shell if there is none, and return its exit status."""
    flags = ["--entrypoint=/bin/sh"]
    if not command:
        flags.append("--env=VBUILD_GREET=1")
    if run.options.ssh and (agent := os.environ.get("SSH_AUTH_SOCK")):
        flags += [f"--volume={agent}:{_AGENT}", f"--env=SSH_AUTH_SOCK={_AGENT}"]
    # Skip the image's startup files, which could change PATH.
    words = ["-c", _ENTER, "sh", *(command or ["bash", "--noprofile", "--norc"])]
    with throwaway_image(run, _request) as (docker, image):
        flags.append(f"--platform={run.targets[0].platform}")
        return run_container(run, docker, flags, [image, *words], interactive=True)


def _request(job: Job) -> Request:
    """Return a request in which the compile step only copies its mounts into its layer."""
    # The run's id makes the step run, because the mounts' contents are in no cache key.
    purpose = RunArguments(purpose=f"{FOR_SHELL} {job.run.id}").as_build_args()
    request = replace(job.request(), stage="build").with_arguments(purpose)
    lines = job.requests.settings[job.target.name].install.build_requires
    return with_wheels(job, request, lines, partial(newest_wheel, job.run, job.target))
