"""Test a wheel in its runtime image, with Docker's --gpus."""

import os
from dataclasses import replace
from functools import partial

from vbuild.build.built_wheels import newest_wheel
from vbuild.build.containers import run_container, throwaway_image
from vbuild.build.rendered import staging
from vbuild.build.rendered.other_packages import with_wheels
from vbuild.build.rendered.requests import Requests
from vbuild.build.rendered.wheel import as_context
from vbuild.build.run import Run
from vbuild.build.scheduling.job import Job
from vbuild.engine import containers
from vbuild.engine.solve import Request
from vbuild.errors import BuildError
from vbuild.protocol.settings import SEND_EVENTS
from vbuild.testing.fit import explain_refusal
from vbuild.testing.gpus import Gpu
from vbuild.testing.subjects import Subject


def test_in_container(run: Run, subject: Subject, gpu: Gpu | None) -> None:
    """Run the test. `gpu` is None for a CPU target."""
    target = subject.target
    if target.settings.dockerfile or not target.runtime_image:
        key = "dockerfile" if target.settings.dockerfile else "runtime_image"
        raise target.variant.error(key, f"{target.name} has no runtime image", "Use --host.")

    def prepare(job: Job, requests: Requests) -> Request:
        requests.stage_settings(target)
        settings = replace(requests.settings[target.name].check, command=subject.command)
        folder = requests.settings_folder(target) / "gpu-test"
        staging.stage_settings(settings, folder, run.context.folder, requests.rendered)
        (folder / settings.folder / SEND_EVENTS).unlink()
        request = requests.request(target)
        wheel = as_context(subject.wheel, job.new_folder("wheel"))
        contexts = {**request.contexts, "repaired": wheel, "wheel": wheel}
        install = requests.settings[target.name].install
        lines = [
            run.project.name_of(target.package),
            *install.test_requires,
            *install.image_requires,
        ]
        request = replace(request, stage="vbuild-gpu-test", contexts=contexts)
        return with_wheels(job, request, lines, partial(newest_wheel, run, target))

    # torch's workers share tensors through /dev/shm, which has 64 MB by default.
    flags = ["--shm-size=2g"]
    with throwaway_image(run, prepare) as (docker, image):
        if gpu:
            if why := containers.why_no_gpus(docker, image):
                raise explain_refusal(gpu, why)
            flags.append("--gpus=all")
            flags += ["--env=CUDA_VISIBLE_DEVICES"] if "CUDA_VISIBLE_DEVICES" in os.environ else []
        if run_container(run, docker, flags, [image, subject.wheel.name], interactive=False):
            raise BuildError("the test failed: its output is above")
