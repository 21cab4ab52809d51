"""The bake file, with which plain `docker buildx bake` builds every target."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any

from vbuild.core.manifest import Manifest
from vbuild.core.plan import Image, Target, by_group, default_variant, wheel_maker
from vbuild.core.project import Project
from vbuild.core.render import layout, packages
from vbuild.core.render.arguments import IMAGE_ARGUMENTS, Arguments
from vbuild.core.render.images import has_images
from vbuild.core.render.programs import find_release

# bake reads its variables from the environment, so these have the names that `vbuild build` reads.
_PASSED_ON = ("VBUILD_VERSION", "VBUILD_CCACHE_URL", "VBUILD_RUST_URL", "VBUILD_PYTHON_URL")
_VARIABLES = {
    "VBUILD_MIRROR": "",
    "VBUILD_NETWORK": "default",
    "VBUILD_CA_BUNDLE": "",
    **dict.fromkeys(_PASSED_ON, ""),
    "_MIRROR": '${VBUILD_MIRROR == "" ? "" : regex_replace("${VBUILD_MIRROR}/", "/+$", "/")}',
}
_CA_BUNDLE = '${VBUILD_CA_BUNDLE == "" ? "" : "id=ca-bundle,src=${VBUILD_CA_BUNDLE}"}'
_ONLY_CACHED = ["type=cacheonly"]
_ONLY_REPAIRED = {"target": layout.REPAIRED_STAGE, "output": _ONLY_CACHED}
_COMMIT = "${VBUILD_COMMIT}"
# NULs mark where a bake variable goes, because no manifest value can contain one.
_MARKS = {"commit": "\0VBUILD_COMMIT\0", "version": "\0VBUILD_VERSION\0"}


def literal(text: str) -> str:
    """Escape text for a bake file, where every string is a template. Marks become variables."""
    text = text.replace("${", '${"$"}{').replace("%{", '${"%"}{')
    return re.sub("\0(\\w+)\0", r"${\1}", text)


def bake_name(name: str) -> str:
    return name.replace(".", "_")


def render_bake(manifest: Manifest, project: Project, targets: Sequence[Target]) -> str:
    of_targets, with_images = Arguments(manifest, project), has_images(manifest)
    arguments = {
        target.name: _arguments(of_targets, target, target.plain_image if with_images else None)
        for target in targets
    }
    first = next(iter(arguments.values()))
    common = {k: v for k, v in first.items() if all(own.get(k) == v for own in arguments.values())}
    entries: dict[str, Any] = {
        "_common": {
            "context": literal(os.path.relpath(project.context, manifest.root)),
            "network": "${VBUILD_NETWORK}",
            "secret": [_CA_BUNDLE],
            "args": {
                **common,
                **{name: f"${{{name}}}" for name in _PASSED_ON if name not in common},
            },
        }
    }
    if layout.docker_context(manifest, project) != project.context:
        # Keep the sources' folder as the context, because a template's COPY is relative to it.
        folders = {layout.TARGETS_STAGE: layout.folder(manifest)}
        if not (release := find_release(manifest, project)).url:
            folders[layout.RELEASE_STAGE] = release.path.parent
        entries["_common"]["contexts"] = {
            stage: literal(os.path.relpath(folder, manifest.root))
            for stage, folder in folders.items()
        }
        entries["_common"]["args"]["VBUILD_CONTEXT"] = "."
    dockerfiles = {
        target.name: os.path.relpath(layout.folder(manifest) / name, project.context)
        for name, own_targets in layout.dockerfiles(manifest, targets).items()
        for target in own_targets
    }
    groups: dict[str, list[str]] = {}
    targets_of = by_group(targets)
    for target in targets:
        own = {k: v for k, v in arguments[target.name].items() if k not in common}
        entry = _entry(target, dockerfiles[target.name], own)
        if project.others:
            entries.update(
                _with_packages(manifest, project, target, targets_of[target.group], entry)
            )
        else:
            entries.update(_alone(target, wheel_maker(target, targets_of[target.group]), entry))
        for group in dict.fromkeys(("all", target.variant.stem, target.variant.name)):
            groups.setdefault(bake_name(group), []).append(bake_name(target.name))
        for image in (image for image in target.images if image.base and with_images):
            name = bake_name(f"{target.name}-image-{image.name}".removesuffix("-"))
            groups.setdefault("images", []).append(name)
            given = _arguments(of_targets, target, image)
            differing = {k: v for k, v in given.items() if arguments[target.name].get(k) != v}
            entries[name] = _image_entry(project, target, image, differing)
    default = bake_name(default_variant(manifest))
    variables = {**_VARIABLES, **({"VBUILD_COMMIT": ""} if _COMMIT in json.dumps(entries) else {})}
    groups = {"default": [default if default in groups else "all"], **groups}
    document = {
        "//": layout.NOTICE,
        "variable": {name: {"default": value} for name, value in variables.items()},
        "group": {name: {"targets": members} for name, members in groups.items()},
        "target": entries,
    }
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def _arguments(of_targets: Arguments, target: Target, image: Image | None) -> dict[str, str]:
    given = of_targets.of(target, image, _MARKS["commit"])
    return {
        name: ("${_MIRROR}" if name in IMAGE_ARGUMENTS else "") + literal(value)
        for name, value in given.items()
    }


def _image_entry(
    project: Project, target: Target, image: Image, arguments: dict[str, str]
) -> dict[str, Any]:
    repository = target.expand(image.settings.repository or project.name_of(target.package))
    labels = {k: literal(target.expand(v, **_MARKS)) for k, v in image.settings.labels.items()}
    return {
        "inherits": [bake_name(target.name)],
        "target": "runtime",
        "tags": [f"{repository}:{target.name}-{image.name}".removesuffix("-")],
        **({"args": arguments} if arguments else {}),
        **({"labels": labels} if labels else {}),
        "output": ["type=docker"],
    }


def _entry(target: Target, dockerfile: str, arguments: dict[str, str]) -> dict[str, Any]:
    return {
        "inherits": ["_common"],
        "dockerfile": literal(dockerfile),
        "platforms": [target.platform],
        "target": "wheel",
        "output": ["type=local,dest=dist"],
        "args": arguments,
    }


def _repaired(target: Target) -> str:
    return f"_{bake_name(target.name)}-repaired"


def _alone(target: Target, maker: Target, entry: dict[str, Any]) -> dict[str, Any]:
    if maker is target:
        return {bake_name(target.name): entry}
    contexts = {layout.REPAIRED_STAGE: f"target:{_repaired(maker)}"}
    return {
        _repaired(maker): {"inherits": [bake_name(maker.name)], **_ONLY_REPAIRED},
        bake_name(target.name): {**entry, "contexts": contexts, "output": _ONLY_CACHED},
    }


def _with_packages(
    manifest: Manifest,
    project: Project,
    target: Target,
    targets: Sequence[Target],
    entry: dict[str, Any],
) -> dict[str, Any]:
    """Return the bake entries for a target in a project with several packages.

    A test gets the variant's other wheels before their checks, so two packages may require each
    other.
    """
    numbers = {key: number for number, key in enumerate(project.keys.values(), 1)}
    others = {
        key: (f"vbuild-package-{numbers[key]}", f"target:{_repaired(wheel_maker(other, targets))}")
        for key, other in packages.partners(target, targets).items()
    }
    maker = wheel_maker(target, targets)
    contexts = {layout.REPAIRED_STAGE: f"target:{_repaired(maker)}", **dict(others.values())}
    checked = {**entry, "contexts": contexts}
    if maker is not target:
        return {bake_name(target.name): {**checked, "output": _ONLY_CACHED}}
    needed = packages.needed_to_compile(manifest, project, target)
    to_compile = dict(others[key] for key in needed if key in others)
    return {
        _repaired(target): {**entry, **_ONLY_REPAIRED, "contexts": to_compile},
        bake_name(target.name): checked,
    }
