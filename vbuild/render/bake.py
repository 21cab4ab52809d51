"""The bake file, with which plain `docker buildx bake` builds every target."""

import json
import os
from collections.abc import Sequence
from typing import Any

from vbuild.manifest import Manifest
from vbuild.plan import Target, default_toolchain, wheel_maker
from vbuild.project import Project
from vbuild.render import layout
from vbuild.render.arguments import IMAGE_ARGUMENTS, target_arguments

# bake reads variables from the environment, so these are the ones that `vbuild build` reads.
_PASSED_ON = ("VBUILD_VERSION", "VBUILD_CCACHE_URL", "VBUILD_RUST_URL", "VBUILD_PYTHON_URL")
_VARIABLES = {
    "VBUILD_MIRROR": "",
    "VBUILD_NETWORK": "default",
    "VBUILD_CA_BUNDLE": "",
    **dict.fromkeys(_PASSED_ON, ""),
    "_MIRROR": '${VBUILD_MIRROR == "" ? "" : regex_replace("${VBUILD_MIRROR}/", "/+$", "/")}',
}
_CA_BUNDLE = '${VBUILD_CA_BUNDLE == "" ? "" : "id=ca-bundle,src=${VBUILD_CA_BUNDLE}"}'


def literal(text: str) -> str:
    """Every string in a bake file is a template. This one gives back the text as it is."""
    return text.replace("${", '${"$"}{').replace("%{", '${"%"}{')


def bake_name(name: str) -> str:
    return name.replace(".", "_")


def render_bake(manifest: Manifest, project: Project, targets: Sequence[Target]) -> str:
    arguments = {target.name: _arguments(manifest, project, target) for target in targets}
    first = next(iter(arguments.values()))
    common = {k: v for k, v in first.items() if all(own.get(k) == v for own in arguments.values())}
    entries: dict[str, Any] = {
        "_common": {
            "context": literal(os.path.relpath(project.context, manifest.root)),
            "network": "${VBUILD_NETWORK}",
            "secret": [_CA_BUNDLE],
            "args": {**common, **{name: f"${{{name}}}" for name in _PASSED_ON}},
        }
    }
    if layout.docker_context(manifest, project) != project.context:
        # The context stays the sources' folder, which is where a template's COPY starts.
        rendered = literal(layout.relative(manifest, "."))
        entries["_common"]["contexts"] = {layout.RENDERED_STAGE: rendered}
        entries["_common"]["args"]["VBUILD_CONTEXT"] = "."
    dockerfiles = {
        target.name: os.path.relpath(layout.folder(manifest) / name, project.context)
        for name, own_targets in layout.dockerfiles(manifest, targets).items()
        for target in own_targets
    }
    groups: dict[str, list[str]] = {}
    for target in targets:
        own = {k: v for k, v in arguments[target.name].items() if k not in common}
        entries.update(
            _entries(target, wheel_maker(target, targets), dockerfiles[target.name], own)
        )
        for group in dict.fromkeys(("all", target.variant.toolchain, target.variant.name)):
            groups.setdefault(bake_name(group), []).append(bake_name(target.name))
        if target.runtime_image:
            groups.setdefault("images", []).append(f"{bake_name(target.name)}-image")
            entries[groups["images"][-1]] = _image_entry(project, target)
    default = default_toolchain(manifest)
    groups = {"default": [default if default in groups else "all"], **groups}
    document = {
        "//": layout.NOTICE,
        "variable": {name: {"default": value} for name, value in _VARIABLES.items()},
        "group": {name: {"targets": members} for name, members in groups.items()},
        "target": entries,
    }
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def _arguments(manifest: Manifest, project: Project, target: Target) -> dict[str, str]:
    return {
        name: ("${_MIRROR}" if name in IMAGE_ARGUMENTS else "") + literal(value)
        for name, value in target_arguments(manifest, project, target).items()
    }


def _image_entry(project: Project, target: Target) -> dict[str, Any]:
    return {
        "inherits": [bake_name(target.name)],
        "target": "runtime",
        "tags": [
            f"{target.expand(target.settings.image.repository or project.name)}:{target.name}"
        ],
        "output": ["type=docker"],
    }


def _entries(
    target: Target, maker: Target, dockerfile: str, arguments: dict[str, str]
) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "inherits": ["_common"],
        "dockerfile": literal(dockerfile),
        "platforms": [target.platform],
        "target": "wheel",
        "output": ["type=local,dest=dist"],
        "args": arguments,
    }
    if maker is target:
        return {bake_name(target.name): entry}
    shared = f"_{bake_name(maker.name)}-repaired"
    only_cached = ["type=cacheonly"]
    return {
        shared: {"inherits": [bake_name(maker.name)], "target": "repaired", "output": only_cached},
        bake_name(target.name): {
            **entry,
            "contexts": {"repaired": f"target:{shared}"},
            "output": only_cached,
        },
    }
