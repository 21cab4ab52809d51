"""Work out a manifest from what its projects' files show. Nothing here writes one."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vbuild.commands.init.describe import describe
from vbuild.commands.init.flags import Asked
from vbuild.commands.init.packages import package_entry, survey_members
from vbuild.commands.init.sources import Found, source_entry, survey_sources
from vbuild.commands.init.variants import given, toolchain
from vbuild.common.protocol.files import is_generated
from vbuild.common.protocol.settings import EVERY_COMPILED_MODULE
from vbuild.core.jobs.options import Options
from vbuild.core.manifest import catalog
from vbuild.core.project import name_of_folder, read_package
from vbuild.core.project.discovery import changes_own_wheel
from vbuild.core.project.survey import Survey, survey
from vbuild.core.project.workspace import Workspace, builds, find_workspace
from vbuild.core.render.layout import HIDDEN_FOLDER

Findings = list[tuple[str, str]]
"""What to tell the user: a topic and a text for each line."""
_TEST_MINUTES = 30


class Projects(NamedTuple):
    root: Path
    main: Survey | None
    members: dict[str, Survey]
    """The other packages of its uv workspace."""
    sources: dict[str, Found]
    workspace: Workspace | None

    @property
    def others(self) -> list[Survey]:
        return [*self.members.values(), *(found.survey for found in self.sources.values())]

    @property
    def every(self) -> list[Survey]:
        return [*filter(None, [self.main]), *self.others]


def read_projects(root: Path, texts: Sequence[str], options: Options) -> Projects:
    """`texts` are the sources of other people's packages."""
    sources, workspace = survey_sources(texts, options, {}), find_workspace(root)
    if sources and not builds(root):
        return Projects(root, None, {}, sources, None)
    if workspace and workspace.members:
        return Projects(root, *survey_members(root, workspace), sources, workspace)
    return Projects(root, survey(root), {}, sources, workspace)


def infer(projects: Projects, asked: Asked, findings: Findings) -> dict[str, Any]:
    """Return the manifest's data, and add to `findings`."""
    root, main, members, sources, workspace = projects
    others, every = projects.others, projects.every
    data: dict[str, Any] = {"format": 1}
    if main and not main.package.name:
        data["name"] = name_of_folder(root)
    if workspace and members and workspace.root != root:
        data["context"] = os.path.relpath(workspace.root, root)
    if main and (main.package.folder != root or "context" in data):
        data["package_dir"] = main.package.folder.relative_to(root).as_posix()
    data |= toolchain(main, others, asked)
    if main:
        data |= given({"setup": main.setup, "build_requires": main.undeclared_requirements})
        data |= given({"env": main.habits.env})
    unused = {
        "cmake": not any(own.package.uses_cmake for own in every),
        "rust": not any(own.package.uses_rust for own in every),
    }
    tools = catalog.TOOLS_FOR_NEW_MANIFESTS.items()
    data["tools"] = {name: pin for name, pin in tools if not unused.get(name)}
    imports = {"import": [*main.imports, EVERY_COMPILED_MODULE]} if main and main.imports else {}
    data["test"] = {**imports, "timeout_minutes": _TEST_MINUTES}

    findings += describe(main, data, name_of_folder(root)) if main else ()
    if main and "cuda" in data and not any("CUDA" in own.languages for own in every):
        text = 'no .cu file was found: without device code, see "wheel.device_code"'
        findings.append(("warning", text))
    is_elsewhere = workspace and main and main.package.folder != root
    if left_out := is_elsewhere and read_package(root).name:
        why = "it has no [build-system], so uv does not build it either"
        findings.append(("check", f"{left_out} is left out: {why}"))
    if members:
        findings.append(("packages", f"{', '.join(members)}, from the uv workspace"))
    entries = {name: package_entry(root, own) for name, own in members.items()}
    data |= given({"packages": entries | source_entries(sources, data, findings)})
    if (dockerfile := root / "docker/Dockerfile").exists() and not is_generated(dockerfile):
        data["render"] = {"dir": "docker/vbuild"}
    if effect := main and changes_own_wheel(main.package, root / "docker"):
        data["render"] = {"dir": HIDDEN_FOLDER}
        findings.append(("render", f"into {HIDDEN_FOLDER}, because {effect}"))
    return data


def source_entries(
    sources: dict[str, Found], data: dict[str, Any], findings: Findings
) -> dict[str, Any]:
    cudas = data.get("cuda", {}).values()
    gpus = [name for variant in cudas for name in variant["gpu_archs"]]
    on_torch = any(variant.get("torch") for variant in (*cudas, data.get("cpu", {})))
    entries = {}
    for name, found in sources.items():
        findings += describe(found.survey, data, name)
        entries[name] = source_entry(name, found, gpus, has_cpu="cpu" in data, on_torch=on_torch)
    return entries
