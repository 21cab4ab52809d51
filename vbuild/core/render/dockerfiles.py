"""Dockerfiles from the templates, with their cache mounts locked."""

import json
import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from vbuild.common.protocol.files import PROGRAMS_FILE
from vbuild.common.protocol.matrix import dump_matrix, matrix_key
from vbuild.common.protocol.programs import programs_digest
from vbuild.core.dockerfile import check_mounts, inject_locks
from vbuild.core.errors import InputError
from vbuild.core.manifest import Manifest, catalog
from vbuild.core.plan import Target
from vbuild.core.project import Project
from vbuild.core.render import images, layout, packages, templates
from vbuild.core.render.arguments import Arguments
from vbuild.core.render.programs import Release, find_release
from vbuild.core.render.settings import install_settings, target_settings, uses_rust

MOUNTS_FILE = "Dockerfile.mounts"


@dataclass(frozen=True)
class ForVbuild:
    """What `vbuild build` adds to a Dockerfile that it renders for itself."""

    secrets: Iterable[str] = ()
    """These are mounted in addition to the manifest's."""
    ssh: bool = False
    """Whether an SSH agent is forwarded."""
    images: bool = False
    gpu_test: bool = False
    compiled: Path | None = None
    """A folder that caches compiled templates."""


def render_targets(manifest: Manifest, project: Project, targets: Sequence[Target]) -> str:
    """Return the file from which a Dockerfile takes its target's settings."""
    matrix = {
        matrix_key(target.name, image.name): target_settings(manifest, project, target, image)
        for target in targets
        for image in (target.plain_image, *target.images)
    }
    return json.dumps({"//": layout.NOTICE, **dump_matrix(matrix)}, indent=2) + "\n"


def render_dockerfile(
    manifest: Manifest,
    project: Project,
    targets: Sequence[Target],
    name: str,
    for_vbuild: ForVbuild | None = None,
) -> str:
    """Render the Dockerfile for `targets`, the first of which is its default."""
    first, more = targets[0], for_vbuild or ForVbuild(images=images.has_images(manifest))
    variants = list({target.family: target.variant for target in targets}.values())
    settings = [variant.settings for variant in variants]
    every_image = [image for variant in variants for image in variant.images.values()]
    arguments = Arguments(manifest, project)
    # vbuild sends its own programs, whatever "ci.install" names.
    archive = Release(path=layout.folder(manifest) / PROGRAMS_FILE)
    release = archive if for_vbuild else find_release(manifest, project)
    # `vbuild build` accepts an image's build arguments, whether or not it builds an image.
    image = first.plain_image if more.images or for_vbuild else None
    defaults = _defaults(manifest, project, targets, arguments.of(first, image))
    defaults |= {"VBUILD_INSTALL": release.url} if release.url else {}
    if image:
        defaults.setdefault("FINAL_BASE_IMAGE", "scratch")
    is_local = packages.has_local_requirements(manifest, project)
    abi = first.python_tag
    values: dict[str, object] = {
        **_paths(manifest, project, name, release),
        "project": project.name,
        "default_target": first.name,
        "defaults": {**defaults, "VBUILD_PROGRAMS": programs_digest()},
        "for_vbuild": bool(for_vbuild),
        "locked": bool(manifest.lock),
        "images": more.images,
        "gpu_test": more.gpu_test,
        "torch_version": first.variant.torch,
        "builder_image": first.builder_image,
        "runtime_image": first.runtime_image or "scratch",
        "python": first.python,
        "python_folder": f"/opt/python/{abi.removesuffix('t')}-{abi}",
        "cuda_version": first.cuda_version,
        "torch": any(variant.torch for variant in variants),
        "rust": any(uses_rust(project, variant) for variant in variants),
        "rustup_version": catalog.RUSTUP["version"],
        "ssh": more.ssh
        or any(
            _fetches_by_ssh(manifest, project, t) for t in {t.family: t for t in targets}.values()
        ),
        "system_packages": any(own.system_packages for own in settings),
        "setup": any(own.setup.run for own in settings),
        "setups": arguments.setups,
        "distributions": list(project.keys) if is_local else [],
        "image_configs": arguments.configs,
        "named_images": len(every_image) > len(variants),
        "image_packages": any(image.system_packages for image in every_image),
        "image_setup": any(image.setup.run for image in every_image),
        "test_command": any(own.test.command for own in settings),
        "build_args": sorted({name for own in settings for name in own.build_args}),
        "secrets": sorted(
            {*more.secrets, *(id for own in settings for id in own.secrets)} - layout.OWN_SECRETS
        ),
    }
    template = "Dockerfile.j2" if first.variant.cuda else "Dockerfile.cpu.j2"
    text = f"# {layout.NOTICE}\n{templates.render(manifest, template, values, more.compiled)}"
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


def _paths(manifest: Manifest, project: Project, name: str, release: Release) -> dict[str, object]:
    context = layout.docker_context(manifest, project)

    def operands(path: Path) -> str:
        source = templates.copy_source(os.path.relpath(path, context))
        return json.dumps([source, f"/{path.name}"], ensure_ascii=False)

    command = ["docker", "buildx", "build", "-f", layout.relative(manifest, name), "-o", "dist"]
    cure = "Run 'vbuild render' with that vbuild, or correct the key."
    return {
        "plain_command": shlex.join([*command, os.path.relpath(context, manifest.root)]),
        "bake_file": layout.relative(manifest, layout.BAKE_FILE),
        "targets_operands": operands(layout.folder(manifest) / layout.TARGETS_FILE),
        "context_prefix": "" if context == project.context else "${VBUILD_CONTEXT}/",
        "release": {
            "url": release.url,
            "name": release.path.name,
            "operands": not release.url and operands(release.path),
            "origin": PROGRAMS_FILE if release.is_archive else "What ci.install names",
            "cure": "Run 'vbuild render'." if release.is_archive else cure,
        },
    }


def _defaults(
    manifest: Manifest, project: Project, targets: Sequence[Target], given: dict[str, str]
) -> dict[str, str]:
    """Return the ARG defaults, so that a build with no arguments builds the first target."""
    # A target that lacks one of the manifest's "build_args" must not inherit it as a default.
    not_everywhere = {
        name
        for name in targets[0].settings.build_args
        if not all(name in target.settings.build_args for target in targets)
    }
    defaults = {name: v for name, v in given.items() if v and name not in not_everywhere}
    if (context := layout.docker_context(manifest, project)) != project.context:
        defaults["VBUILD_CONTEXT"] = os.path.relpath(project.context, context)
    return defaults
