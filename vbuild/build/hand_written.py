"""A target's whole way through a Dockerfile of the project's own."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from vbuild.build import image, remote_cache, wheel
from vbuild.build.job import Job
from vbuild.build.overrides import check_build_args
from vbuild.build.own_dockerfile import WHEELS_STAGE, OwnDockerfile
from vbuild.build.run import Run
from vbuild.build.tags import tags_of
from vbuild.engine import cache_records
from vbuild.engine.solve import Request, to_folder
from vbuild.errors import BuildError, EngineError
from vbuild.manifest.models import Settings
from vbuild.plan import Target
from vbuild.project.version import version_from_git
from vbuild.render.layout import cache_id
from vbuild.steps import gate, gpu
from vbuild.steps.budget import JOB_VARIABLES
from vbuild.steps.common import StepError

# Only the rendered Dockerfiles read these.
_RENDERED_ONLY = (
    *("system_packages", "setup", "build_requires", "before_build", "env", "config_settings"),
    *("index_url", "extra_index_urls", "torch_index_url", "rust", "incremental", "test"),
    *("wheel.strip", "wheel.pin_torch", "image.entrypoint", "image.system_packages"),
    *("image.requires", "image.env", "image.governor"),
)


class HandWritten:
    def __init__(self, run: Run, targets: Sequence[Target]) -> None:
        self._run, self._targets = run, targets
        self._files = {target.name: OwnDockerfile(run.manifest, target) for target in targets}
        declared = {name for file in self._files.values() for name in file.declared}
        check_build_args(run.build_args, declared)
        if unused := sorted({key for target in targets for key in _unused_settings(target)}):
            run.warn(f"with a Dockerfile of your own, these have no effect: {', '.join(unused)}")

    def stage(self) -> None:
        for name, file in self._files.items():
            folder = self._run.work / "dockerfiles" / name
            folder.mkdir(parents=True)
            if self._run.options.no_cache:
                file.forget_caches(self._run.id, self._throwaway(name))
            file.write(folder)

    def _throwaway(self, target: str) -> str:
        return cache_id(self._run.project.name, "no-cache", f"{target}/{self._run.id}")

    def requests(self, target: Target) -> list[Request]:
        request = self._request(target, self._run.job_variables)
        wheels = [self._for_wheels(target, request)] if target.settings.wheel_dir else []
        if not self._run.makes_image(target):
            return wheels
        tags = tags_of(self._run, target, self._targets, "VERSION")
        return [*wheels, image.as_image(self._run, request, tags, "VERSION")]

    def _request(self, target: Target, jobs: dict[str, str]) -> Request:
        run, file, settings = self._run, self._files[target.name], target.settings
        ours = {
            "BUILD_BASE_IMAGE": target.builder_image,
            "FINAL_BASE_IMAGE": target.runtime_image,
            "CUDA_VERSION": target.cuda_version,
            "PYTHON_VERSION": target.python,
            "TORCH_VERSION": target.variant.torch,
            "TORCH_CUDA_ARCH_LIST": " ".join(target.gpu_archs),
            "SOURCE_DATE_EPOCH": os.environ.get("SOURCE_DATE_EPOCH"),
            **{name: target.expand(url) for name, url in run.access.urls.items()},
            **jobs,
        }
        layers = (
            {name: value for name, value in ours.items() if value},
            {name: target.expand(value) for name, value in settings.build_args.items()},
            {name: jobs[name] for name in JOB_VARIABLES if run.options.jobs and name in jobs},
            run.job_variables,
        )
        values = {name: value for layer in layers for name, value in file.spellings(layer).items()}
        return Request(
            run.work / "dockerfiles" / target.name / "image",
            run.project.context,
            target.platform,
            file.stage,
            arguments={**run.with_mirror(values), **run.build_args},
            secrets=run.access.secrets,
            flags=run.flags,
        )

    def _for_wheels(self, target: Target, request: Request) -> Request:
        output = to_folder(self._run.work / target.name / "wheel")
        dockerfile = request.dockerfile.with_name("wheels")
        return replace(request, dockerfile=dockerfile, stage=WHEELS_STAGE, output=output)

    def build(self, job: Job, family: Sequence[Job]) -> None:
        try:
            self._build(job)
        finally:
            if job.run.options.no_cache:
                with suppress(EngineError):
                    records = cache_records.cache_mounts(
                        job.builder, self._throwaway(job.target.name)
                    )
                    cache_records.remove(job.builder, list(records))

    def _build(self, job: Job) -> None:
        run, target = job.run, job.target
        job.warn_of_overload()
        jobs = {**job.plan_budget().own, **run.job_variables}
        request = self._request(target, jobs)
        if sized := self._files[target.name].spellings(jobs):
            given = " ".join(f"{name}={request.arguments[name]}" for name in sized)
            job.note(f"{given}: as build arguments they are in the cache key, so a change rebuilds")
        wheels: list[Path] = []
        if target.settings.wheel_dir:
            done = remote_cache.with_layers(job, self._for_wheels(target, request), job.solve)
            wheels = self._take_wheels(job)
        if run.makes_image(target):
            version = wheels[0].name.split("-")[1] if wheels else self._version()
            tags = tags_of(run, target, self._targets, version)
            done = remote_cache.with_layers(
                job,
                request,
                lambda r: image.make_image(job, image.as_image(run, r, tags, version), tags),
            )
        remote_cache.export_layers(job, done)

    def _version(self) -> str:
        run, package = self._run, self._run.project.package
        stated = package.metadata("version", "version", "Version")
        return version_from_git(package, run.context, run.warn) or stated or "dev"

    def _take_wheels(self, job: Job) -> list[Path]:
        wheels = sorted((job.folder / "wheel").glob("*.whl"))
        if not wheels:
            raise BuildError(
                f"the stage has no wheel in {job.target.settings.wheel_dir}",
                hint="Give the folder's whole path in --wheel-dir, and its stage in --target.",
            )
        for made in wheels:
            if problems := _audit(job.target, made):
                message = "\n  ".join([f"{made.name} failed its checks:", *problems.splitlines()])
                raise BuildError(f"{message}\n  {wheel.set_aside(job, made)}")
            wheel.reserve_name(made, job)
        for made in wheels:
            wheel.deliver(made, job)
        return wheels


def _unused_settings(target: Target) -> list[str]:
    default = Settings()
    return [k for k in _RENDERED_ONLY if attrgetter(k)(target.settings) != attrgetter(k)(default)]


def _audit(target: Target, made: Path) -> str:
    pythons, abi, platform = ["", "", *made.stem.split("-")][-3:]
    exact = abi == target.python_tag or (abi == "none" and target.python_tag in pythons.split("."))
    if not (exact or wheel.serves(made.name, target)) or not platform.endswith(
        (target.arch, "any")
    ):
        return f"[tag] it is not for {target.name}\n  Have the Dockerfile follow PYTHON_VERSION."
    rules = target.settings.wheel
    expected = gate.Expected(
        manylinux=target.settings.manylinux,
        abi=target.abi,
        cuda=target.cuda_version or "",
        gpu_archs=[gpu.GpuArch.parse(name) for name in target.gpu_archs],
        device_code=rules.device_code,
        torch=bool(target.variant.torch),
        max_size_mb=rules.max_size_mb,
        external_libs=rules.external_libs,
        must_contain=rules.must_contain,
    )
    try:
        return gate.explain(gate.audit(made, expected).problems)
    except StepError as error:
        return str(error)
