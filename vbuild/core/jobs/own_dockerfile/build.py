"""Build a target through the project's own Dockerfile, and check the wheels that it makes."""

import os
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from itertools import product
from operator import attrgetter
from pathlib import Path

from packaging.utils import parse_wheel_filename

from vbuild.common.protocol.budget import JOB_VARIABLES
from vbuild.common.protocol.gpu import GpuArch
from vbuild.common.wheelcheck import WheelError, checks, packing
from vbuild.common.wheelcheck.findings import Mode, explain
from vbuild.common.wheelcheck.tags import installs_on, version_of
from vbuild.core.differences import differing_members
from vbuild.core.engine import cache_records
from vbuild.core.engine.solve import Request, to_folder
from vbuild.core.errors import BuildError, EngineError, InputError
from vbuild.core.jobs import publishing, verify
from vbuild.core.jobs.images.image import as_image, make_image, refuse_credentials
from vbuild.core.jobs.job import Job
from vbuild.core.jobs.overrides import check_build_args
from vbuild.core.jobs.own_dockerfile.derived import derived_images
from vbuild.core.jobs.own_dockerfile.dockerfile import WHEELS_STAGE, OwnDockerfile
from vbuild.core.jobs.release_tag import check_version
from vbuild.core.jobs.remote_cache import layers
from vbuild.core.jobs.run import Run
from vbuild.core.jobs.scopes import in_scope
from vbuild.core.manifest.models import NamedImage, Settings
from vbuild.core.plan import Image, Target, rendered_targets
from vbuild.core.project.version import version_from_git
from vbuild.core.render.layout import cache_id
from vbuild.core.render.settings import check_settings
from vbuild.core.text import shown

# The name of what belongs to the second build of --verify.
_COLD = "cold"
# Only the rendered Dockerfiles read these.
_RENDERED_ONLY = (
    *("system_packages", "setup", "build_requires", "before_build", "env", "config_settings"),
    *(
        "index_url",
        "extra_index_urls",
        "torch_index_url",
        "rust",
        "incremental",
        "test",
        "assume_gpu",
    ),
    "wheel.strip",
)
_RENDERED_IMAGES_ONLY = (
    *("entrypoint", "system_packages", "requires", "env", "governor"),
    *("user", "workdir", "copies", "setup", "packages"),
)


class OwnDockerfiles:
    def __init__(self, run: Run, targets: Sequence[Target]) -> None:
        self._run = run
        self._files = {target.name: OwnDockerfile(run.manifest, target) for target in targets}
        declared = {name for file in self._files.values() for name in file.declared}
        check_build_args(run.build_args, declared)
        for host in sorted(run.access.hosts_with_several_logins):
            raise InputError(
                f"the URLs on {host} have different logins, and a Dockerfile of your own gets "
                "them as a netrc, which has one login for each host",
                hint="Give them one login, or pass each URL with --secret.",
            )
        for target in targets:
            for image in run.images_of(target):
                self._files[target.name].checked_stage(image.settings.stage)
        if unused := sorted({key for target in targets for key in _unused_settings(run, target)}):
            run.warn(f"with a Dockerfile of your own, these have no effect: {', '.join(unused)}")

    def stage(self) -> None:
        run = self._run
        outputs = [run.out_dir, *filter(None, [run.options.from_wheels])]
        around = run.project.context, run.access.private_files, outputs
        for name, file in self._files.items():
            folder = self._run.work / "dockerfiles" / name
            folder.mkdir(parents=True)
            if self._run.options.verify:
                (folder / _COLD).mkdir()
                cold = copy(file)
                cold.forget_caches(f"{self._run.id}-{_COLD}", f"{self._throwaway(name)}/{_COLD}")
                cold.write(folder / _COLD, *around)
            if self._run.options.no_cache:
                file.forget_caches(self._run.id, self._throwaway(name))
            else:
                project, scope = self._run.project.name, self._run.options.cache_scope
                file.text = in_scope(file.text, shown(file.path), project, scope)
            file.write(folder, *around)

    def _throwaway(self, target: str) -> str:
        return cache_id(self._run.project.name, "no-cache", f"{target}/{self._run.id}")

    def requests_of(self, target: Target) -> list[Request]:
        run, jobs = self._run, self._run.job_variables
        wheels = [self._for_wheels(target, jobs)] if target.settings.wheel_dir else []
        images = [
            as_image(run, self._request(target, jobs, image), target, image, "VERSION")
            for image in run.images_of(target)
        ]
        return [*wheels, *images]

    def _request(self, target: Target, jobs: dict[str, str], image: Image | None = None) -> Request:
        run, file, settings = self._run, self._files[target.name], target.settings
        ours = {
            "BUILD_BASE_IMAGE": target.builder_image,
            "FINAL_BASE_IMAGE": (image or target.plain_image).base,
            "CUDA_VERSION": target.cuda_version,
            "PYTHON_VERSION": target.python,
            "TORCH_VERSION": target.variant.torch,
            "TORCH_CUDA_ARCH_LIST": " ".join(target.gpu_archs),
            "SOURCE_DATE_EPOCH": os.environ.get("SOURCE_DATE_EPOCH"),
            **run.urls_of(target),
            **jobs,
        }
        passed = file.spellings({name: value for name, value in ours.items() if value})
        written = {name: target.expand(value) for name, value in settings.build_args.items()}
        keys = (image or target.plain_image).settings
        of_image = {name: run.expand(target, v) for name, v in keys.build_args.items() if image}
        written, of_image = file.spellings(written), file.spellings(of_image)
        named, asked = bool(keys.runtime_image or settings.runtime_image), of_image | run.build_args
        derived = derived_images(run, file.parsed, passed, written, asked, runtime_is_named=named)
        passed |= dict(derived)
        written |= of_image
        sized = {name: jobs[name] for name in JOB_VARIABLES if run.options.jobs and name in jobs}
        values = {**passed, **written, **file.spellings(sized), **file.spellings(run.job_variables)}
        own_stage = image.settings.stage if image else None
        stage = file.checked_stage(own_stage) if own_stage else file.stage
        arguments = {**run.with_mirror(values), **run.build_args}
        if image:
            in_history = {k: arguments[k] for k in file.declared_for(stage) if k in arguments}
            cure = "Declare that ARG only in an earlier stage, or pass the URL with --secret."
            refuse_credentials(in_history, "history", cure)
        return Request(
            run.work / "dockerfiles" / target.name / "image",
            run.project.context,
            target.platform,
            stage,
            arguments=arguments,
            secrets=run.access.secrets,
            flags=run.flags,
        )

    def _for_wheels(self, target: Target, jobs: dict[str, str]) -> Request:
        request = self._request(target, jobs)
        folder = to_folder(self._run.work / target.name / "wheel")
        dockerfile = request.dockerfile.with_name("wheels")
        return replace(request, dockerfile=dockerfile, stage=WHEELS_STAGE, output=folder)

    def build_target(self, job: Job) -> None:
        with job.locked():
            try:
                self._build(job)
            finally:
                if job.run.options.no_cache or job.run.options.verify:
                    prefix = self._throwaway(job.target.name)
                    with suppress(EngineError):
                        records = cache_records.cache_mounts(job.builder, prefix)
                        cache_records.remove(job.builder, list(records))

    def _build(self, job: Job) -> None:
        run, target = job.run, job.target
        job.warn_of_overload()
        jobs = {**job.plan_budget().own, **run.job_variables}
        images, wheels = run.images_of(target), []
        requests = [self._request(target, jobs, image) for image in images]
        first = self._for_wheels(target, jobs) if target.settings.wheel_dir else None
        sized = self._files[target.name].spellings(jobs)
        if sized and (shown_request := next(filter(None, [first, *requests]), None)):
            given = " ".join(f"{name}={shown_request.arguments[name]}" for name in sized)
            job.note(f"{given}: as build arguments they are in the cache key, so a change rebuilds")
        layers.find_imports(job)
        if first:
            job.solve(first, with_layers=True)
            if run.options.verify:
                _verify(job, first)
            wheels = self._take_wheels(job)
        for image, request in zip(images, requests, strict=True):
            version = version_of(wheels[0].name) if wheels else self._version(target)
            make_image(job, request, image, version)
        if last := (requests[-1] if requests else first):
            layers.export(job, last)

    def _version(self, target: Target) -> str:
        run, package = self._run, self._run.project.package_of(target.package)
        stated = package.metadata("version", "version", "Version")
        return version_from_git(package, run.context) or stated or "dev"

    def _take_wheels(self, job: Job) -> list[Path]:
        wheels = sorted((job.folder / "wheel").glob("*.whl"))
        if not wheels:
            raise BuildError(
                f"the stage has no wheel in {job.target.settings.wheel_dir}",
                hint="Give the folder's whole path in --wheel-dir, and its stage in --target.",
            )
        wheels = [_retagged(job, made) for made in wheels]
        if folder := job.run.options.from_wheels:
            wheels = [_given_twin(job, made, folder) for made in wheels]
        kept = []
        for made in wheels:
            if problems := _problems(job, made):
                message = "\n  ".join([f"{made.name} failed its checks:", *problems.splitlines()])
                raise BuildError(f"{message}\n  {publishing.reject(job, made, problems)}")
            if job.run.project.is_main(parse_wheel_filename(made.name)[0]):
                check_version(version_of(made.name), job.run.options.release_tag)
            kept.append(publishing.reserve_name(made, job))
        for made in kept:
            publishing.publish(made, job, [job])
        return wheels


def _unused_settings(run: Run, target: Target) -> list[str]:
    default, variant = Settings(), target.variant
    unused = {
        key: variant.key_of(*key.split("."))
        for key in _RENDERED_ONLY
        if attrgetter(key)(target.settings) != attrgetter(key)(default)
        # `vbuild test --host` can still run "test.gpu_command".
        if key != "test" or not target.settings.test.gpu_command
    }
    for image, field in product(target.images, _RENDERED_IMAGES_ONLY):
        if getattr(image.settings, field) != getattr(NamedImage.model_validate({}), field):
            key = NamedImage.model_fields[field].alias or field
            unused[f"image.{key}"] = variant.image_key(image.name, key)
    if not rendered_targets(run.all_targets):
        return list(unused)
    # A top-level setting is meant for the variants with rendered Dockerfiles, so it is not
    # reported.
    written = run.manifest.source.spans
    return [
        key for key, at in unused.items() if at in written and at[0] not in Settings.model_fields
    ]


def _verify(job: Job, request: Request) -> None:
    folder, dockerfile = job.folder / _COLD, request.dockerfile
    cold = dockerfile.parent / _COLD / dockerfile.name
    job.note(verify.AGAIN)
    job.solve(replace(request, dockerfile=cold, output=to_folder(folder)))
    first, second = (sorted(own.glob("*.whl")) for own in (job.folder / "wheel", folder))
    if len(first) != len(second):
        raise BuildError(f"it made {len(first)} wheels, and with no cache {len(second)}")
    for made, again in zip(first, second, strict=True):
        verify.check_same(job, made, again)


def _given_twin(job: Job, made: Path, folder: Path) -> Path:
    """Return the wheel of --from-wheels that has the same files as one that was just made.

    Only the Dockerfile knows how a wheel gets into its image, so it cannot be handed another.
    """
    if not (given := folder / made.name).exists():
        hint = "Give --from-wheels the wheels of this commit."
        raise BuildError(
            f"has no {made.name}, which the image would hold", where=shown(folder), hint=hint
        )
    if lines := differing_members(given, made):
        raise BuildError(
            "\n  ".join(
                [f"the image would hold a {made.name} that is not the tested one, in:", *lines]
            ),
            hint="Make the Dockerfile's build reproducible, or give this build the first one's "
            "layers, with --cache-from or the same builder.",
        )
    return given


def _retagged(job: Job, made: Path) -> Path:
    """Give a `linux_*` wheel the manifest's manylinux tag, which the checks then verify."""
    arch = job.target.arch
    if not made.name.endswith(f"-linux_{arch}.whl"):
        return made
    (folder := job.folder / "retagged").mkdir(exist_ok=True)
    platform = f"manylinux_{job.target.settings.manylinux}_{arch}"
    try:
        copy = packing.retag(made, platform, folder)
    except WheelError:
        # The checks will say what is wrong with it.
        return made
    job.note(f"{made.name} is checked as a {platform} wheel")
    return copy


def _problems(job: Job, made: Path) -> str:
    """Why the wheel fails its checks, or "" if it passes."""
    target = job.target
    gpus = [GpuArch.parse(name) for name in target.gpu_archs]
    expected = checks.Expected.from_settings(check_settings(job.run.project, target), gpus)
    try:
        _, findings = checks.check_wheel(made, expected, Mode.OWN_DOCKERFILE)
    except WheelError as error:
        return str(error)
    if not installs_on(made.name, target.python, target.arch):
        return f"[tag] it is not for {target.name}\n  Have the Dockerfile follow PYTHON_VERSION."
    for text in findings.warning_texts():
        job.warn(text)
    return explain(findings.problems)
