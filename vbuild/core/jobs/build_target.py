"""What a job does for its target, from taking its locks to building its images."""

from collections.abc import Sequence
from dataclasses import replace

from vbuild.common.protocol.files import only_wheel
from vbuild.common.protocol.matrix import matrix_key
from vbuild.common.wheelcheck.tags import version_of
from vbuild.core.engine.solve import Request, to_folder
from vbuild.core.jobs.images.image import make_image
from vbuild.core.jobs.job import Job
from vbuild.core.jobs.publishing import publish_when_ready
from vbuild.core.jobs.release_tag import check_version
from vbuild.core.jobs.remote_cache import compiler_caches, layers
from vbuild.core.jobs.rendered import other_packages, shard, wheel
from vbuild.core.jobs.scheduler import Turn
from vbuild.core.jobs.verify import verify
from vbuild.core.render.layout import REPAIRED_STAGE


def build_target(job: Job) -> None:
    with job.locked():
        _import_caches(job)

        # BuildKit runs templates/base.j2, which compiles the wheel, repairs it and tests it. A
        # wheel that is there already, such as an older Python's abi3 wheel, is only tested.
        shared, request = wheel.shared_wheel(job), job.request()
        if shared:
            folder = wheel.as_context(shared, job.new_folder("shared"))
            request = request.with_contexts({REPAIRED_STAGE: folder})
        wheel.run_dockerfile(job, request)

        checked = shared or only_wheel(job.requests.checked_folder(job.target))
        wheel.show_warnings(job)
        check_version(version_of(checked.name), job.run.options.release_tag)
        job.compile_request = None if shared else request
        if job.run.options.verify and not shared:
            verify(job, request, checked)
        publish_when_ready(job, checked)

        _export_caches(job, request)
        _make_images(job)


def turns_of(jobs: Sequence[Job]) -> list[Turn]:
    """Return the turns of a group's jobs.

    With several packages, `build_target` is done in three rounds: compile each, check each, and
    publish each. A package's requirements are known only from its wheel, and two may require each
    other.
    """
    if jobs[0].run.options.shard:
        return [Turn(job, shard.compile_share) for job in jobs]
    if not jobs[0].run.project.others:
        return [Turn(job, build_target) for job in jobs]
    main_last = sorted(jobs, key=lambda job: not job.target.package)
    return [
        *(Turn(job, _compile, is_last=False) for job in other_packages.in_compile_order(jobs)),
        *(Turn(job, _check, is_last=False) for job in main_last),
        *(Turn(job, _publish) for job in main_last),
    ]


def _compile(job: Job) -> None:
    with job.locked():
        if shared := wheel.shared_wheel(job):
            job.repaired_wheel = shared
            layers.find_imports(job)
            compiler_caches.export_caches(job, ccache=job is job.family[-1])
            return
        _import_caches(job)
        folder = job.folder / REPAIRED_STAGE
        request = replace(job.request(), stage=REPAIRED_STAGE, output=to_folder(folder))
        lines = job.requests.settings[job.target.name].install.build_requires
        request = other_packages.with_wheels(job, request, lines)
        wheel.run_dockerfile(job, request)
        if job.run.options.verify:
            verify(job, request, only_wheel(folder))
        job.compile_request, job.repaired_wheel = request, only_wheel(folder)
        _export_caches(job, request)


def _check(job: Job) -> None:
    """Check the same wheel file that the other packages are tested with."""
    assert job.repaired_wheel
    with job.locked():
        # The other packages have versions of their own.
        if not job.target.package:
            check_version(version_of(job.repaired_wheel.name), job.run.options.release_tag)
        request = job.request().with_contexts({REPAIRED_STAGE: job.repaired_wheel.parent})
        lines = [job.package, *job.requests.settings[job.target.name].install.test_requires]
        wheel.run_dockerfile(job, other_packages.with_wheels(job, request, lines))
        wheel.show_warnings(job)
        job.has_passed = True


def _publish(job: Job) -> None:
    assert job.repaired_wheel
    with job.locked():
        other_packages.check_passed(job, [job.package])
        publish_when_ready(job, job.repaired_wheel)
        _make_images(job)


def _import_caches(job: Job) -> None:
    is_first = job is job.family[0]
    if is_first:
        job.warn_of_overload()
    if not job.run.options.from_wheels:
        compiler_caches.import_caches(job, ccache=is_first)
    layers.find_imports(job)


def _export_caches(job: Job, request: Request) -> None:
    # Export objects first: they took longer to make, and --time-limit may cut off the layers.
    compiler_caches.export_caches(job, ccache=job is job.family[-1])
    layers.export(job, request)


def _make_images(job: Job) -> None:
    """Build the images from the wheel file that was checked, so nothing is compiled again."""
    checked = job.requests.checked_folder(job.target)
    for image in job.run.images_of(job.target):
        request = replace(job.requests.request(job.target, image), stage="runtime")
        request = request.with_contexts({REPAIRED_STAGE: checked, "wheel": checked})
        settings = job.requests.settings[matrix_key(job.target.name, image.name)]
        lines = [job.package, *settings.install.image_requires]
        other_packages.check_passed(job, lines)
        request = other_packages.with_wheels(job, request, lines)
        make_image(job, request, image, version_of(only_wheel(checked).name))
