"""A target's settings for each stage, from the manifest and the project."""

import os
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from vbuild.common.protocol.settings import (
    EVERY_COMPILED_MODULE,
    CheckSettings,
    CompileSettings,
    ImageSettings,
    InstallSettings,
    RepairSettings,
    SourceSettings,
    TargetSettings,
    ToolchainSettings,
)
from vbuild.core.errors import did_you_mean
from vbuild.core.manifest import Manifest, catalog
from vbuild.core.manifest.source import Key
from vbuild.core.manifest.variants import Variant
from vbuild.core.plan import Image, Target
from vbuild.core.project import Package, Project, read_package
from vbuild.core.project.requirements import expand, requirement_name
from vbuild.core.project.version import tag_prefix
from vbuild.core.render import layout
from vbuild.core.render.locked import lock_settings, locked_source
from vbuild.core.render.named_files import named_paths


def target_settings(
    manifest: Manifest, project: Project, target: Target, image: Image | None = None
) -> TargetSettings:
    check, image = check_settings(project, target), image or target.plain_image
    entrypoint = [] if "entry-points" in check.allow else list(image.settings.entrypoint)
    install = install_settings(manifest, project, target, image)
    return TargetSettings(
        install,
        lock_settings(manifest, project, target, install),
        _source(manifest, project, target.package),
        _toolchain(target),
        _compile(manifest, project, target, install),
        _repair(target),
        check,
        ImageSettings(check.imports, image.settings.user, entrypoint),
    )


def uses_rust(project: Project, variant: Variant) -> bool:
    stated = variant.settings.rust
    return project.package_of(variant.package).uses_rust if stated is None else stated


def _requirements(manifest: Manifest, target: Target, key: Key, lines: Sequence[str]) -> list[str]:
    if not lines:
        return []
    return expand(map(target.expand, lines), manifest.root, manifest.source.where(key))


def install_settings(
    manifest: Manifest, project: Project, target: Target, image: Image | None = None
) -> InstallSettings:
    settings, variant, package = target.settings, target.variant, project.package_of(target.package)
    image, read = image or target.plain_image, partial(_requirements, manifest, target)
    requires = [*package.requires, *read(variant.key_of("build_requires"), settings.build_requires)]
    requires += [
        name for name in _unstated(package)[0] if name not in map(requirement_name, requires)
    ]
    if not variant.torch and "torch" in map(requirement_name, requires):
        raise variant.error(
            "torch",
            "the project builds on torch, but no version is named",
            f'Add "torch": "{_suggested_torch(variant)}", or the version that you ship for.',
        )
    cmake = [f"cmake=={settings.tools.cmake}"] if package.uses_cmake else []
    has_test = settings.test.command or settings.test.gpu_command
    return InstallSettings(
        system_packages=list(map(target.expand, settings.system_packages)),
        setup=settings.setup.run,
        build_requires=requires,
        build_tools=[f"ninja=={settings.tools.ninja}", *cmake],
        test_requires=[
            *read(variant.key_of("test", "requires"), settings.test.requires),
            *map(project.name_of, target.beside if has_test else ()),
        ],
        image_packages=list(map(target.expand, image.settings.system_packages)),
        image_requires=[
            *read(variant.image_key(image.name, "requires"), image.settings.requires),
            *map(project.name_of, _packages_in(project, target, image)),
        ],
        image_setup=image.settings.setup.run,
    )


def _packages_in(project: Project, target: Target, image: Image) -> list[str]:
    if (named := image.settings.packages) is None:
        return list(target.beside)
    for key in named:
        if key not in project.others:
            hint = did_you_mean(key, project.others) or (
                'Packages from an index go in "requires", and the system\'s in "system_packages".'
            )
            message = f'"{key}" is not one of the manifest\'s "packages"'
            raise target.variant.image_error(image.name, "packages", message, hint)
    return [key for key in named if target.package or key in target.beside]


def _suggested_torch(variant: Variant) -> str:
    fitting: list[str] = [
        v for v, row in catalog.TORCH.items() if variant.release in row.cuda.split()
    ]
    return fitting[-1] if fitting else list(catalog.TORCH)[-1]


def _source(manifest: Manifest, project: Project, key: str | None) -> SourceSettings:
    names = manifest.document.packages[key].patches if key else ()
    patches = named_paths(manifest, project, ("packages", key or "", "patches"), names)
    return SourceSettings(
        manifest.source_of(key) or "", list(locked_source(manifest, key) or ()), patches
    )


def _unstated(package: Package) -> tuple[list[str], dict[str, str]]:
    """Return the modules that someone else's setup.py imports, and what forbids it to download.

    Its users install those modules by hand, and cannot edit its pyproject.toml.
    """
    return _read_unstated(package.folder) if package.top else ([], {})


@cache
def _read_unstated(folder: Path) -> tuple[list[str], dict[str, str]]:
    # Few builds need these imports.
    from vbuild.core.project.habits import Habits, setup_script
    from vbuild.core.project.survey import undeclared_requirements

    setup_script.read(package := read_package(folder), habits := Habits())
    return undeclared_requirements(package, ()), habits.env


def _toolchain(target: Target) -> ToolchainSettings:
    variant, env = target.variant, target.settings.env
    release = catalog.CUDA.get(variant.release or "")
    compiler = (variant.cuda and env.get("CUDAHOSTCXX")) or env.get("CXX", "")
    return ToolchainSettings(
        cuda=target.cuda_version,
        gcc_range=release.gcc if release else None,
        host_compiler=target.expand(compiler).removeprefix("ccache ").strip() or "g++",
        torch=variant.torch,
        gcc_for_torch=variant.torch and catalog.gcc_for_torch(variant.torch),
    )


def in_context(path: Path, project: Project) -> str | None:
    inside = path.is_relative_to(project.context)
    return path.relative_to(project.context).as_posix() if inside else None


def rendered_files(manifest: Manifest, project: Project) -> list[str]:
    """The paths in the context at which `vbuild render` may have written a file."""
    render = manifest.document.render
    paths = list(layout.possible_files(manifest))
    paths += [manifest.resolve(name) for name in (render.pipeline, render.github) if name]
    return [name for path in paths if (name := in_context(path, project))]


def _compile(
    manifest: Manifest, project: Project, target: Target, install: InstallSettings
) -> CompileSettings:
    settings, package = target.settings, project.package_of(target.package)
    return CompileSettings(
        name=project.name_of(target.package),
        package_dir=os.path.relpath(package.folder, project.context_of(target.package)),
        backend=package.backend,
        backend_path=package.backend_path,
        declared_requires=[*package.requires, *install.build_tools],
        manifests_requires=[
            line for line in install.build_requires if line not in package.requires
        ],
        config_settings={
            key: list(map(target.expand, values))
            for key, values in settings.config_settings.items()
        },
        env=_unstated(package)[1] | {name: target.expand(v) for name, v in settings.env.items()},
        build_args={name: target.expand(value) for name, value in settings.build_args.items()},
        before_build=settings.before_build,
        is_locked=bool(manifest.lock),
        incremental=settings.incremental,
        job_memory_gb=settings.job_memory_gb,
        nvcc_threads=settings.nvcc_threads if target.variant.cuda else 1,
        cuda=target.cuda_version,
        assume_gpu=settings.assume_gpu and bool(target.variant.cuda),
        force_gpu_archs=settings.force_gpu_archs and bool(target.variant.cuda),
        warn_of_ignored_gpus=bool(target.variant.cuda)
        and not settings.force_gpu_archs
        and settings.wheel.device_code == "all"
        and "device-code" not in settings.wheel.allow,
        other_packages=[name for name, key in project.keys.items() if key != target.package],
        may_be_pure=bool(project.others) and not package.top,
        git_tag_prefix=tag_prefix(package),
        rendered_files=[] if package.top else rendered_files(manifest, project),
    )


def _labels_pure_wheel(variant: Variant) -> bool:
    """Whether a pure wheel gets the label too.

    A secondary package's wheel does only if the package or the profile sets the label. A profile's
    label keeps its files apart from the release's.
    """
    in_profile = variant.profile and (*variant.profile, "wheel", "label") in variant.source.spans
    return not variant.package or variant.package_states("wheel", "label") or bool(in_profile)


def _repair(target: Target) -> RepairSettings:
    wheel = target.settings.wheel
    return RepairSettings(
        manylinux=target.settings.manylinux,
        external_libs=list(wheel.external_libs),
        label=target.label,
        labels_pure_wheel=_labels_pure_wheel(target.variant),
        strip=wheel.strip,
        pin_torch=wheel.pin_torch,
        cuda=target.cuda_version,
        cuda_libs=wheel.cuda_libs or "pypi",
    )


def _device_code(project: Project, target: Target) -> str:
    """Return the device code rule. A secondary package without CUDA sources need have none."""
    variant = target.variant
    is_stated = variant.package_states("gpu_archs") or variant.package_states(
        "wheel", "device_code"
    )
    if not (target.package and variant.cuda) or is_stated:
        return target.settings.wheel.device_code
    has_kernels = project.package_of(target.package).has_cuda_sources
    return target.settings.wheel.device_code if has_kernels else "optional"


def check_settings(project: Project, target: Target) -> CheckSettings:
    wheel, test = target.settings.wheel, target.settings.test
    context = project.context_of(target.package)
    folders = {
        project.name_of(key): os.path.relpath(package.folder, context)
        for key, package in project.packages.items()
        if project.context_of(key) == context
    }
    return CheckSettings(
        manylinux=target.settings.manylinux,
        abi=target.abi,
        cuda=target.cuda_version,
        device_code=_device_code(project, target),
        cuda_libs=wheel.cuda_libs or "pypi",
        pin_torch=wheel.pin_torch,
        allow=list(wheel.allow),
        max_size_mb=wheel.max_size_mb,
        external_libs=list(wheel.external_libs),
        must_contain=list(wheel.must_contain),
        package_dir=folders.pop(project.name_of(target.package)),
        other_package_dirs=folders,
        imports=[EVERY_COMPILED_MODULE] if test.imports is None else list(test.imports),
        command=test.command,
        timeout_minutes=test.timeout_minutes,
    )
