"""A target's whole way through the rendered Dockerfile."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from vbuild.build import image, remote_cache, wheel
from vbuild.build.job import Job
from vbuild.build.recipe import Recipe
from vbuild.build.run import Run
from vbuild.build.tags import tags_of
from vbuild.engine.failures import SolveError
from vbuild.engine.solve import Request
from vbuild.plan import Target, check_distinct_wheels, rendered_targets
from vbuild.steps.common import only_wheel


class Rendered:
    def __init__(self, run: Run, targets: Sequence[Target]) -> None:
        check_distinct_wheels(rendered_targets(run.all_targets))
        for target in targets:
            if run.options.image and not target.runtime_image:
                raise target.variant.error(
                    "runtime_image", "the catalog has none for this release", "Name one."
                )
        self._run, self._targets, self._recipe = run, targets, Recipe(run, targets)

    def stage(self) -> None:
        self._recipe.stage()

    def requests(self, target: Target) -> list[Request]:
        request = self._recipe.request(target)
        if not self._run.options.image:
            return [request]
        tags = tags_of(self._run, target, self._targets, "VERSION")
        return [
            request,
            image.as_image(self._run, replace(request, stage="runtime"), tags, "VERSION"),
        ]

    def build(self, job: Job, family: Sequence[Job]) -> None:
        recipe, earlier = self._recipe, family[: family.index(job)]
        if not earlier:
            job.warn_of_overload()
        request = wheel.wheel_request(job, recipe, earlier)
        remote_cache.import_mounts(job, recipe, ccache=not earlier)
        try:
            request = remote_cache.with_layers(job, request, partial(wheel.make_wheel, job, recipe))
        except SolveError:
            # What was compiled is worth keeping, most of all on a short-lived agent.
            remote_cache.export_mounts(job, recipe, ccache=True)
            raise
        wheel.deliver_when_tested(job, family)
        remote_cache.export_layers(job, request)
        remote_cache.export_mounts(job, recipe, ccache=job is family[-1])
        if job.run.options.image:
            self._make_image(job, request)

    def _make_image(self, job: Job, request: Request) -> None:
        """From the very file that was delivered, so nothing can be compiled again."""
        made = only_wheel(job.folder / "wheel")
        folder, version = wheel.as_context(made, job.new_folder("image")), made.name.split("-")[1]
        contexts = {**request.contexts, "repaired": folder, "wheel": folder}
        request = replace(request, stage="runtime", contexts=contexts)
        tags = tags_of(job.run, job.target, self._targets, version)
        image.make_image(job, image.as_image(job.run, request, tags, version), tags)
