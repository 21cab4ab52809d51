"""Build a target through the rendered Dockerfile: caches in, the wheel, caches out, the image."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

from vbuild.build import sdist
from vbuild.build.images import image
from vbuild.build.images.tags import tags_of
from vbuild.build.release_tag import check_version
from vbuild.build.remote_cache import compiler_caches, layers
from vbuild.build.rendered import wheel
from vbuild.build.rendered.requests import Requests
from vbuild.build.run import Run
from vbuild.build.scheduling.job import Job
from vbuild.build.scheduling.output import publish_ready_wheels
from vbuild.engine.failures import SolveError
from vbuild.engine.solve import Request
from vbuild.plan import Target, check_distinct_wheels, rendered_targets
from vbuild.protocol.files import only_wheel
from vbuild.wheelcheck.tags import version_of


class RenderedStrategy:
    def __init__(self, run: Run, targets: Sequence[Target]) -> None:
        check_distinct_wheels(rendered_targets(run.all_targets))
        for target in targets:
            if run.options.image and not target.runtime_image:
                raise target.variant.error(
                    "runtime_image", "the catalog has none for this release", "Name one."
                )
        self._run, self.requests = run, Requests(run, targets)

    def stage(self) -> None:
        self.requests.stage()

    def dry_run(self, target: Target) -> tuple[list[str], list[Request]]:
        settings = asdict(self.requests.settings[target.name])
        comments = [f"{stage}: {json.dumps(values)}" for stage, values in settings.items()]
        request = self.requests.request(target)
        if not self._run.options.image:
            return comments, [request]
        tags = tags_of(self._run, target, "VERSION")
        runtime = image.as_image(self._run, replace(request, stage="runtime"), tags, "VERSION")
        return comments, [request, runtime]

    def build(self, job: Job, family: Sequence[Job]) -> None:
        requests, earlier = self.requests, family[: family.index(job)]
        if not earlier:
            job.warn_of_overload()
        shared = wheel.shared_wheel(job, earlier)
        request = wheel.wheel_request(job, requests, shared)
        compiler_caches.import_caches(job, requests, ccache=not earlier)
        try:
            request = layers.build_with(job, request, partial(wheel.make_wheel, job, requests))
        except SolveError:
            # What was compiled is worth keeping, most of all on a short-lived agent.
            compiler_caches.export_caches(job, requests, ccache=True)
            raise
        # The build may have shown that it reads the manifest, which can change an argument.
        request = replace(request, arguments=requests.request(job.target).arguments)
        made = shared or only_wheel(job.folder / "wheel")
        check_version(version_of(made.name), job.run.options.release_tag)
        job.checked_wheel = made
        publish_ready_wheels(job, family)
        if job.run.options.sdist and not shared:
            sdist.fetch_sources_read(job, request)
        layers.export(job, request)
        compiler_caches.export_caches(job, requests, ccache=job is family[-1])
        if job.run.options.image:
            _make_image(job, request)


def _make_image(job: Job, request: Request) -> None:
    """From the very file that was checked, so nothing can be compiled again."""
    made = only_wheel(job.folder / "wheel")
    folder, version = wheel.as_context(made, job.new_folder("image")), version_of(made.name)
    contexts = {**request.contexts, "repaired": folder, "wheel": folder}
    request = replace(request, stage="runtime", contexts=contexts)
    tags = tags_of(job.run, job.target, version)
    image.make_image(job, image.as_image(job.run, request, tags, version), tags)
