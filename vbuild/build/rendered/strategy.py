"""Build a target from the rendered Dockerfile: its wheel, its cache transfers and its images."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from vbuild.build import sdist
from vbuild.build.images.image import as_image, make_image
from vbuild.build.release_tag import check_version
from vbuild.build.remote_cache import compiler_caches, layers
from vbuild.build.rendered import other_packages, shard, wheel
from vbuild.build.rendered.requests import Requests
from vbuild.build.run import Run
from vbuild.build.scheduling.job import Job
from vbuild.build.scheduling.output import publish_ready_wheels
from vbuild.build.scheduling.scheduler import Step, family_of
from vbuild.engine.failures import SolveError
from vbuild.engine.solve import Request, to_folder
from vbuild.errors import TimeLimitError
from vbuild.plan import Target, check_distinct_wheels, rendered_targets
from vbuild.protocol.files import only_wheel
from vbuild.render.layout import REPAIRED_STAGE
from vbuild.render.settings import install_settings
from vbuild.wheelcheck.tags import version_of


class RenderedStrategy:
    def __init__(self, run: Run, targets: Sequence[Target]) -> None:
        check_distinct_wheels(rendered_targets(run.all_targets))
        self._run, self.requests = run, Requests(run, targets)
        self._passed: set[Job] = set()

    def stage(self) -> None:
        self.requests.stage()

    def dry_run(self, target: Target) -> tuple[list[str], list[Request]]:
        run, settings = self._run, asdict(self.requests.settings[target.name])
        comments = [f"{stage}: {json.dumps(values)}" for stage, values in settings.items()]
        urls = self.requests.urls(target)
        comments += [f"{name}={url} is sent as a secret" for name, url in urls.items()]
        request = self.requests.request(target)
        requests = [shard.only_compile(request) if run.options.shard else request]
        for image in run.images_of(target):
            request = replace(self.requests.request(target, image), stage="runtime")
            requests.append(as_image(run, request, target, image, "VERSION"))
        return comments, requests

    def steps(self, jobs: Sequence[Job], group: Sequence[Job]) -> list[Step]:
        """Return the steps. With several packages, compile all, then check all, then publish all.

        A package's requirements are known only from its wheel, and two may require each other.
        """
        if self._run.options.shard:
            return [Step(job, partial(shard.compile_share, job, self.requests)) for job in jobs]
        if not self._run.project.others:
            return [Step(job, partial(self._build, job, group)) for job in jobs]
        compiles = other_packages.in_compile_order(jobs)
        main_last = sorted(jobs, key=lambda job: not job.target.package)
        return [
            *(Step(job, partial(self._repair, job, group), is_last=False) for job in compiles),
            *(Step(job, partial(self._check, job, group), is_last=False) for job in main_last),
            *(Step(job, partial(self._publish, job, group)) for job in main_last),
        ]

    def _build(self, job: Job, family: Sequence[Job]) -> None:
        shared = wheel.shared_wheel(job, family[: family.index(job)])
        request = self._compile(job, family, wheel.wheel_request(job, self.requests, shared))
        wheel.show_warnings(job)
        made = shared or only_wheel(job.folder / "wheel")
        check_version(version_of(made.name), job.run.options.release_tag)
        self._offer(job, family, made)
        self._export(job, family, request, has_compiled=not shared)
        self._make_images(job, family)

    def _repair(self, job: Job, group: Sequence[Job]) -> None:
        family, folder = family_of(job, group), job.folder / REPAIRED_STAGE
        if shared := wheel.shared_wheel(job, family[: family.index(job)]):
            job.note(
                f"{shared.name} serves this Python too, so it is tested and not compiled again"
            )
            job.repaired_wheel = shared
            compiler_caches.export_caches(job, self.requests, ccache=job is family[-1])
            return
        lines = self.requests.settings[job.target.name].install.build_requires
        request = self._with_packages(
            job, group, wheel.wheel_request(job, self.requests, None), lines
        )
        request = replace(request, stage=REPAIRED_STAGE, output=to_folder(folder))
        request = self._compile(job, family, request)
        job.repaired_wheel = only_wheel(folder)
        self._export(job, family, request, has_compiled=True)

    def _check(self, job: Job, group: Sequence[Job]) -> None:
        """Check the same wheel file that the other packages are tested with."""
        assert job.repaired_wheel
        # The other packages have versions of their own.
        if not job.target.package:
            check_version(version_of(job.repaired_wheel.name), job.run.options.release_tag)
        request, install = (
            self.requests.request(job.target),
            self.requests.settings[job.target.name].install,
        )
        contexts = {**request.contexts, REPAIRED_STAGE: job.repaired_wheel.parent}
        lines = [self._name(job), *install.test_requires]
        request = self._with_packages(job, group, replace(request, contexts=contexts), lines)
        wheel.make_wheel(job, self.requests, request)
        wheel.show_warnings(job)
        self._passed.add(job)

    def _publish(self, job: Job, group: Sequence[Job]) -> None:
        assert job.repaired_wheel
        other_packages.check_passed(job, group, [self._name(job)], self._passed)
        self._offer(job, family_of(job, group), job.repaired_wheel)
        self._make_images(job, group)

    def _name(self, job: Job) -> str:
        return self._run.project.name_of(job.target.package)

    def _with_packages(
        self, job: Job, group: Sequence[Job], request: Request, lines: Sequence[str]
    ) -> Request:
        wheel_of = other_packages.built_beside(job, group)
        return other_packages.with_wheels(job, request, lines, wheel_of)

    def _compile(self, job: Job, family: Sequence[Job], request: Request) -> Request:
        """Compile the wheel, and return the request in its final form."""
        requests = self.requests
        if job is family[0]:
            job.warn_of_overload()
        compiler_caches.import_caches(job, requests, ccache=job is family[0])
        try:
            request = layers.build_with(job, request, partial(wheel.make_wheel, job, requests))
        except (SolveError, TimeLimitError) as error:
            job.is_out_of_time = isinstance(error, TimeLimitError)
            # Export what has been compiled so far. This matters most on a short-lived CI agent.
            compiler_caches.export_caches(job, requests, ccache=True)
            raise
        job.layer_flags = [flag for flag in request.flags if flag not in job.run.flags]
        return request

    def _offer(self, job: Job, family: Sequence[Job], made: Path) -> None:
        job.checked_wheel = made
        publish_ready_wheels(job, family)

    def _export(
        self, job: Job, family: Sequence[Job], request: Request, *, has_compiled: bool
    ) -> None:
        if job.run.options.sdist and has_compiled:
            sdist.fetch_sources_read(job, request)
        # Export objects first: they took longer to make, and --time-limit may cut off the layers.
        compiler_caches.export_caches(job, self.requests, ccache=job is family[-1])
        layers.export(job, request)

    def _make_images(self, job: Job, group: Sequence[Job]) -> None:
        """Build the images from the wheel file that was checked, so nothing is compiled again."""
        run, target = self._run, job.target
        if not (images := run.images_of(target)):
            return
        made = only_wheel(job.folder / "wheel")
        folder = wheel.as_context(made, job.new_folder("image"))
        for image in images:
            self.requests.stage_settings(target, image=image)
            request = self.requests.request(target, image)
            contexts = {**request.contexts, REPAIRED_STAGE: folder, "wheel": folder}
            request = replace(request, stage="runtime", contexts=contexts)
            if run.project.others:
                own = install_settings(run.manifest, run.project, target, image)
                lines = [self._name(job), *own.image_requires]
                other_packages.check_passed(job, group, lines, self._passed)
                request = self._with_packages(job, group, request, lines)
            request = replace(request, flags=[*request.flags, *job.layer_flags])
            make_image(job, request, image, version_of(made.name))
