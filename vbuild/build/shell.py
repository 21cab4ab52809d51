"""`vbuild shell`: open a container with a copy of a target's build environment."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from vbuild.build.built_wheels import newest_wheel
from vbuild.build.containers import run_container, throwaway_image
from vbuild.build.rendered.other_packages import with_wheels
from vbuild.build.rendered.requests import Requests
from vbuild.build.run import Run
from vbuild.build.scheduling.job import Job
from vbuild.engine.solve import Request
from vbuild.protocol.arguments import RUN_SECRET
from vbuild.protocol.settings import FOR_SHELL, SHELL_START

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


def _request(job: Job, requests: Requests) -> Request:
    """Return a request in which the compile step only copies its mounts into its layer."""
    requests.stage_settings(job.target, purpose=FOR_SHELL)
    request = requests.request(job.target)
    secrets = {**request.secrets, RUN_SECRET: job.limits().as_secret()}
    request = replace(request, stage="build", secrets=secrets)
    lines = requests.settings[job.target.name].install.build_requires
    return with_wheels(job, request, lines, partial(newest_wheel, job.run, job.target))
