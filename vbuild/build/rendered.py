"""A target's whole way through the rendered Dockerfile."""

from collections.abc import Sequence
from functools import partial

from vbuild.build import remote_cache, wheel
from vbuild.build.job import Job
from vbuild.build.recipe import Recipe
from vbuild.build.run import Run
from vbuild.engine.solve import Request
from vbuild.plan import Target, check_distinct_wheels
from vbuild.steps.common import only_wheel


class Rendered:
    def __init__(self, run: Run, targets: Sequence[Target]) -> None:
        check_distinct_wheels(run.all_targets)
        self.recipe = Recipe(run, targets)

    def stage(self) -> None:
        self.recipe.stage()

    def requests(self, target: Target) -> list[Request]:
        return [self.recipe.request(target)]

    def build(self, job: Job, family: Sequence[Job]) -> None:
        recipe, earlier = self.recipe, family[: family.index(job)]
        if not earlier:
            job.warn_of_overload()
        request = wheel.wheel_request(job, recipe, wheel.shared_wheel(job, earlier))
        remote_cache.import_mounts(job, recipe, ccache=not earlier)
        request = remote_cache.with_layers(job, request, partial(wheel.make_wheel, job, recipe))
        wheel.deliver(job, only_wheel(job.folder / "wheel"))
        remote_cache.export_layers(job, request)
        remote_cache.export_mounts(job, recipe, ccache=job is family[-1])
