"""The packages of a first manifest, for a uv workspace."""

import os
from pathlib import Path
from typing import Any

from vbuild.common.protocol.settings import EVERY_COMPILED_MODULE
from vbuild.core.project.survey import Survey, survey
from vbuild.core.project.workspace import Workspace


def survey_members(root: Path, workspace: Workspace) -> tuple[Survey, dict[str, Survey]]:
    """Return the main package, and the others by name.

    If `root` is a member's folder, the others are only those that the member requires.
    """
    found = {name: survey(own.folder) for name, own in workspace.members.items()}
    required = {n for own in workspace.members.values() for n in workspace.required_by(own)}

    def rank(name: str) -> tuple[bool, ...]:
        """Prefer the package in `root`, then one that no other requires, then a native one."""
        return found[name].package.folder != root, name in required, not found[name].languages

    main = min(found, key=rank)
    wanted = found if root == workspace.root else workspace.required_by(found[main].package)
    return found[main], {name: found[name] for name in wanted if name != main}


def package_entry(root: Path, found: Survey) -> dict[str, Any]:
    entry: dict[str, Any] = {"package_dir": os.path.relpath(found.package.folder, root)}
    if env := {**found.habits.env, **found.habits.cuda_env}:
        entry["env"] = env
    if found.habits.force_gpu_archs:
        entry["force_gpu_archs"] = True
    return entry | package_settings(found)


def package_settings(found: Survey) -> dict[str, Any]:
    """Return the settings that hold for each of a package's variants."""
    entry: dict[str, Any] = {}
    if found.setup:
        entry["setup"] = found.setup
    if found.undeclared_requirements:
        entry["build_requires"] = found.undeclared_requirements
    if found.uses_torch and not found.on_stable_torch_abi:
        entry["wheel"] = {"pin_torch": True}
    if found.imports:
        entry["test"] = {"import": [*found.imports, EVERY_COMPILED_MODULE]}
    return entry
