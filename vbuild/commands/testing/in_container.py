"""Test a wheel in its runtime image, with Docker's --gpus."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from vbuild.commands.built_wheels import newest_wheel
from vbuild.commands.containers import run_container, throwaway_image
from vbuild.commands.testing.fit import explain_refusal
from vbuild.commands.testing.gpus import Gpu
from vbuild.core.engine import containers
from vbuild.core.engine.solve import Request
from vbuild.core.errors import BuildError
from vbuild.core.jobs.job import Job
from vbuild.core.jobs.rendered.other_packages import with_wheels
from vbuild.core.jobs.rendered.wheel import as_context
from vbuild.core.jobs.run import Run
from vbuild.core.plan import Target


def test_in_container(run: Run, target: Target, wheel: Path, gpu: Gpu | None) -> None:
    """Run the test. `gpu` is None for a CPU target."""
    if target.settings.dockerfile or not target.runtime_image:
        key = "dockerfile" if target.settings.dockerfile else "runtime_image"
        raise target.variant.error(key, f"{target.name} has no runtime image", "Use --host.")

    def prepare(job: Job) -> Request:
        settings = job.requests.settings[target.name]
        check = replace(settings.check, command=target.test_command)
        job.requests.settings[target.name] = replace(settings, check=check)
        job.requests.stage_settings(target)
        context = as_context(wheel, job.new_folder("wheel"))
        request = job.requests.request(target, target.plain_image)
        request = replace(request, stage="vbuild-gpu-test")
        request = request.with_contexts({"repaired": context, "wheel": context})
        lines = [job.package, *settings.install.test_requires, *settings.install.image_requires]
        return with_wheels(job, request, lines, partial(newest_wheel, run, target))

    # torch's workers share tensors through /dev/shm, which has 64 MB by default.
    flags = ["--shm-size=2g"]
    with throwaway_image(run, prepare) as (docker, image):
        if gpu:
            if why := containers.why_no_gpus(docker, image):
                raise explain_refusal(gpu, why)
            flags.append("--gpus=all")
            flags += ["--env=CUDA_VISIBLE_DEVICES"] if "CUDA_VISIBLE_DEVICES" in os.environ else []
        if run_container(run, docker, flags, [image, wheel.name], interactive=False):
            raise BuildError("the test failed: its output is above")
