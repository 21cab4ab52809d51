"""A target's build arguments. Plain bake and `vbuild build` both take them from here.

Manifest values reach a build only this way, and the steps read them from their environment. So
none is ever part of a Dockerfile's or a shell's syntax, whatever characters it holds.
"""

import json
import os
from collections.abc import Sequence
from typing import Any

from vbuild.manifest import Manifest, catalog
from vbuild.manifest.variants import Variant
from vbuild.plan import Target
from vbuild.project import Project
from vbuild.project.requirements import expand, requirement_name
from vbuild.render.images import image_arguments


def target_arguments(manifest: Manifest, project: Project, target: Target) -> dict[str, str]:
    arguments = {
        **_toolchain(project, target),
        **_dependencies(manifest, project, target),
        **_build(project, target),
        **_checks(manifest, target),
        **image_arguments(manifest, target),
        "VBUILD_IMAGE_REQUIRES": requirements(
            manifest, target.variant, "image.requires", target.settings.image.requires
        ),
    }
    own = {name: target.expand(value) for name, value in target.settings.build_args.items()}
    return {**{name: _text(value) for name, value in arguments.items() if value}, **own}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def uses_rust(project: Project, variant: Variant) -> bool:
    return project.package.uses_rust if variant.settings.rust is None else variant.settings.rust


def _toolchain(project: Project, target: Target) -> dict[str, Any]:
    settings, variant, tools = target.settings, target.variant, target.settings.tools
    release = catalog.CUDA.get(variant.release or "")
    rust = uses_rust(project, variant)
    compiler = (variant.cuda and settings.env.get("CUDAHOSTCXX")) or settings.env.get("CXX", "")
    return {
        "BUILD_BASE_IMAGE": target.builder_image,
        "CUDA_VERSION": target.cuda_version,
        "PYTHON_VERSION": target.python,
        "VBUILD_TARGET": target.name,
        "VBUILD_FAMILY": target.family,
        "VBUILD_TOOLCHAIN": f"{variant.toolchain}-{target.arch}",
        "VBUILD_INDEX_URL": settings.index_url,
        "VBUILD_EXTRA_INDEX_URL": " ".join(settings.extra_index_urls),
        "VBUILD_TOOLS": f"uv=={tools.uv} auditwheel=={tools.auditwheel} patchelf=={tools.patchelf}",
        "VBUILD_CCACHE_VERSION": tools.ccache,
        "VBUILD_CCACHE_SHA256": catalog.CCACHE_RELEASES[tools.ccache][target.arch],
        "VBUILD_SYSTEM_PACKAGES": settings.system_packages,
        "VBUILD_RUST_VERSION": rust and tools.rust,
        "VBUILD_RUSTUP": rust and f"{catalog.RUSTUP['version']} {catalog.RUSTUP[target.arch]}",
        "VBUILD_GCC_RANGE": release and "-".join(map(str, release.gcc)),
        "VBUILD_HOST_COMPILER": target.expand(compiler).removeprefix("ccache "),
        "VBUILD_WITH_TORCH": variant.torch and "1",
    }


def requirements(manifest: Manifest, variant: Variant, key: str, lines: Sequence[str]) -> list[str]:
    if not lines:
        return []
    return expand(lines, manifest.root, manifest.source.where(variant.key_of(*key.split("."))))


def _dependencies(manifest: Manifest, project: Project, target: Target) -> dict[str, Any]:
    settings, variant, package = target.settings, target.variant, project.package
    extra = requirements(manifest, variant, "build_requires", settings.build_requires)
    requires = [*package.requires, *extra]
    if not variant.torch and "torch" in map(requirement_name, requires):
        raise variant.error(
            "torch",
            "the project builds on torch, but no version is named",
            f'Add "torch": "{list(catalog.TORCH)[-1]}", or the version that you ship for.',
        )
    index = settings.torch_index_url or f"https://download.pytorch.org/whl/{variant.toolchain}"
    cmake = f" cmake=={settings.tools.cmake}" if package.uses_cmake else ""
    files = setup_files(manifest, project, variant)
    return {
        "TORCH_VERSION": variant.torch,
        "VBUILD_TORCH_INDEX_URL": variant.torch and target.expand(index),
        "VBUILD_SETUP": settings.setup.run,
        "VBUILD_SETUP_FILES": files and str(setups(manifest, project).index(files) + 1),
        "VBUILD_BUILD_REQUIRES": requires,
        "VBUILD_BUILD_TOOLS": f"ninja=={settings.tools.ninja}{cmake}",
    }


def setup_files(manifest: Manifest, project: Project, variant: Variant) -> list[str]:
    """What a variant's setup script sees, relative to the context."""
    paths = [manifest.resolve(name) for name in variant.settings.setup.files]
    for name, path in zip(variant.settings.setup.files, paths, strict=True):
        if not path.exists():
            hint = f"Paths are relative to {manifest.root}."
            raise variant.error("setup.files", f"there is no {name}", hint)
        if not path.is_relative_to(project.context):
            raise variant.error("setup.files", f"{name} is outside the context", 'Widen "context".')
        if "\n" in name or "\r" in name:
            raise variant.error("setup.files", f"{name!r} has a line break", "Name its folder.")
    return [path.relative_to(project.context).as_posix() for path in paths]


def setups(manifest: Manifest, project: Project) -> list[list[str]]:
    """The different lists of setup files. Each gets a stage, known by its place here."""
    lists = (tuple(setup_files(manifest, project, variant)) for variant in manifest.variants)
    return [list(files) for files in dict.fromkeys(lists) if files]


def _build(project: Project, target: Target) -> dict[str, Any]:
    settings, package = target.settings, project.package
    config = {
        key: list(map(target.expand, values)) for key, values in settings.config_settings.items()
    }
    return {
        "TORCH_CUDA_ARCH_LIST": " ".join(target.gpu_archs),
        "VBUILD_PACKAGE_DIR": os.path.relpath(package.folder, project.context),
        "VBUILD_BACKEND": package.backend,
        "VBUILD_BACKEND_PATH": package.backend_path,
        "VBUILD_CONFIG_SETTINGS": config,
        "VBUILD_ENV": {name: target.expand(value) for name, value in settings.env.items()},
        "VBUILD_BEFORE_BUILD": settings.before_build,
        "VBUILD_INCREMENTAL": settings.incremental and "1",
        "VBUILD_JOB_MEMORY_GB": f"{settings.job_memory_gb:g}",
        "VBUILD_NVCC_THREADS": target.variant.cuda and str(settings.nvcc_threads),
    }


def _checks(manifest: Manifest, target: Target) -> dict[str, Any]:
    wheel, test = target.settings.wheel, target.settings.test
    checks = {
        "abi": target.abi,
        "device_code": target.variant.cuda and wheel.device_code,
        "max_size_mb": wheel.max_size_mb,
        "must_contain": wheel.must_contain,
    }
    return {
        "VBUILD_MANYLINUX": target.settings.manylinux,
        "VBUILD_EXTERNAL_LIBS": wheel.external_libs,
        "VBUILD_REPAIR": {
            "label": target.label,
            "strip": wheel.strip,
            "pin_torch": wheel.pin_torch,
        },
        "VBUILD_CHECKS": {name: value for name, value in checks.items() if value},
        "VBUILD_TEST_REQUIRES": requirements(
            manifest, target.variant, "test.requires", test.requires
        ),
        "VBUILD_TEST_IMPORT": test.imports is not None and _text(test.imports),
        "VBUILD_TEST_COMMAND": test.command,
    }
