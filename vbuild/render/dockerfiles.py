"""Dockerfiles from the templates, with their cache mounts locked."""

import json
import os
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from vbuild.dockerfile import check_mounts, inject_locks
from vbuild.errors import InputError
from vbuild.manifest import Manifest, catalog
from vbuild.plan import Target
from vbuild.project import Project
from vbuild.protocol.matrix import dump_matrix, matrix_key
from vbuild.render import arguments, images, layout, named_files, packages, templates
from vbuild.render.settings import install_settings, target_settings, uses_rust

MOUNTS_FILE = "Dockerfile.mounts"


def render_dockerfile(
    manifest: Manifest,
    project: Project,
    targets: Sequence[Target],
    name: str,
    *,
    secrets: Iterable[str] = (),
    ssh: bool = False,
    compiled: Path | None = None,
    with_matrix: bool = True,
    gpu_test: bool = False,
) -> str:
    """Render the Dockerfile for `targets`, the first of which is its default.

    `secrets` are mounted in addition to the manifest's. `ssh` says that an agent is forwarded.
    `compiled` is a folder that caches compiled templates. `vbuild build` turns `with_matrix` off,
    because it sends each target's settings itself.
    """
    first = targets[0]
    variants = list({target.family: target.variant for target in targets}.values())
    settings = [variant.settings for variant in variants]
    every_image = [image for variant in variants for image in variant.images.values()]
    matrix = {
        matrix_key(target.name, image.name): target_settings(manifest, project, target, image)
        for target in (targets if with_matrix else ())
        for image in (target.plain_image, *target.images)
    }
    is_local = packages.has_local_requirements(manifest, project)
    abi = first.python_tag
    values: dict[str, object] = {
        **_paths(manifest, project, name),
        "project": project.name,
        "default_target": first.name,
        "defaults": _defaults(manifest, project, targets),
        "matrix": dump_matrix(matrix),
        "gpu_test": gpu_test,
        "builder_image": first.builder_image,
        "runtime_image": first.runtime_image or "scratch",
        "python": first.python,
        "python_folder": f"/opt/python/{abi.removesuffix('t')}-{abi}",
        "cuda_version": first.cuda_version,
        "torch": any(variant.torch for variant in variants),
        "rust": any(uses_rust(project, variant) for variant in variants),
        "rustup_version": catalog.RUSTUP["version"],
        "ssh": ssh
        or any(
            _fetches_by_ssh(manifest, project, t) for t in {t.family: t for t in targets}.values()
        ),
        "system_packages": any(own.system_packages for own in settings),
        "setup": any(own.setup.run for own in settings),
        "setups": named_files.setups(manifest, project),
        "distributions": list(project.keys) if is_local else [],
        "image_configs": images.configs(manifest, project),
        "named_images": len(every_image) > len(variants),
        "image_packages": any(image.system_packages for image in every_image),
        "image_setup": any(image.setup.run for image in every_image),
        "test_command": any(own.test.command for own in settings),
        "build_args": sorted({name for own in settings for name in own.build_args}),
        "secrets": sorted(
            {*secrets, *(id for own in settings for id in own.secrets)} - layout.OWN_SECRETS
        ),
    }
    template = "Dockerfile.j2" if first.variant.cuda else "Dockerfile.cpu.j2"
    text = f"# {layout.NOTICE}\n{templates.render(manifest, template, values, compiled)}"
    where = f"the rendered {name}"
    try:
        text = inject_locks(text, where)
        check_mounts(text, where)
    except InputError as error:
        number = int(str(error.where).rpartition(":")[2] or 1)
        error.message += f"\n  {number} | " + text.split("\n")[number - 1].strip()
        raise
    return text


def _fetches_by_ssh(manifest: Manifest, project: Project, target: Target) -> bool:
    try:
        every = [
            install_settings(manifest, project, target, image)
            for image in (target.plain_image, *target.images)
        ]
    except InputError:
        # Report this error only when that target is selected.
        return False
    lines = (
        *every[0].build_requires,
        *every[0].test_requires,
        *(line for own in every for line in own.image_requires),
        *project.package_of(target.package).dependencies,
    )
    return any("git+ssh://" in line for line in lines)


def render_mounts() -> str:
    return templates.text_of(MOUNTS_FILE)


def _paths(manifest: Manifest, project: Project, name: str) -> dict[str, object]:
    context = layout.docker_context(manifest, project)
    programs = os.path.relpath(layout.folder(manifest) / layout.PROGRAMS_FILE, context)
    command = ["docker", "buildx", "build", "-f", layout.relative(manifest, name), "-o", "dist"]
    return {
        "plain_command": shlex.join([*command, os.path.relpath(context, manifest.root)]),
        "bake_file": layout.relative(manifest, layout.BAKE_FILE),
        "programs_file": layout.relative(manifest, layout.PROGRAMS_FILE),
        "programs_operands": json.dumps([templates.copy_source(programs), "/"], ensure_ascii=False),
        "context_prefix": "" if context == project.context else "${VBUILD_CONTEXT}/",
    }


def _defaults(manifest: Manifest, project: Project, targets: Sequence[Target]) -> dict[str, str]:
    """Return the ARG defaults, so that a build with no arguments builds the first target."""
    given = arguments.target_arguments(manifest, project, targets[0])
    # A target that lacks one of the manifest's "build_args" must not inherit it as a default.
    not_everywhere = {
        name
        for name in targets[0].settings.build_args
        if not all(name in target.settings.build_args for target in targets)
    }
    defaults = {name: v for name, v in given.items() if v and name not in not_everywhere}
    defaults.setdefault("FINAL_BASE_IMAGE", "scratch")
    if (context := layout.docker_context(manifest, project)) != project.context:
        defaults["VBUILD_CONTEXT"] = os.path.relpath(project.context, context)
    return defaults
