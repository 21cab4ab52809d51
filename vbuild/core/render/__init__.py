"""Render targets as text files. The same inputs give the same bytes on any machine."""

from collections.abc import Callable
from pathlib import Path

from vbuild.core.manifest import Manifest
from vbuild.core.plan import Target, all_targets, check_distinct_wheels, rendered_targets
from vbuild.core.project import Project
from vbuild.core.project.discovery import changes_own_wheel
from vbuild.core.render import layout
from vbuild.core.render.bake import render_bake
from vbuild.core.render.dockerfiles import render_dockerfile, render_targets
from vbuild.core.render.programs import find_release, programs_archive
from vbuild.core.text import shown


def render_files(
    manifest: Manifest, project: Project, warn: Callable[[str], None]
) -> dict[Path, str | bytes]:
    """Return the content of each file that `vbuild render` writes, by path."""
    targets, folder = all_targets(manifest), layout.folder(manifest)
    files: dict[Path, str | bytes] = {**_pipelines(manifest, project, targets, warn)}
    if not (targets := rendered_targets(targets)):
        return files
    check_distinct_wheels(targets)
    for target in targets:
        project.package_of(target.package)
    if effect := project.has_main and changes_own_wheel(project.package_of(None), folder):
        warn(
            f"{effect}, in builds without vbuild such as `pip install .`\n"
            f'  Set "render": {{"dir": "{layout.HIDDEN_FOLDER}"}}, and remove {shown(folder)}.'
        )
    files[folder / layout.BAKE_FILE] = render_bake(manifest, project, targets)
    ignored = "\n".join([f"# {layout.NOTICE}", *layout.ignore_patterns(manifest, project), ""])
    for name, own in layout.dockerfiles(manifest, targets).items():
        files[folder / name] = render_dockerfile(manifest, project, own, name)
        files[folder / f"{name}.dockerignore"] = ignored
    files[folder / layout.TARGETS_FILE] = render_targets(manifest, project, targets)
    if (release := find_release(manifest, project)).is_archive:
        files[release.path] = programs_archive()
        if manifest.document.ci.install:
            warn(
                f'a builder cannot fetch "ci.install", so it gets {shown(release.path)}\n'
                "  It can fetch an https URL without a login, or a wheel or a checkout of vbuild "
                "among the project's sources."
            )
    return files


def _pipelines(
    manifest: Manifest, project: Project, targets: list[Target], warn: Callable[[str], None]
) -> dict[Path, str]:
    # Import these lazily: YAML is slow to import, and a build does not need it.
    from vbuild.core.render.ci.buildkite import render_pipeline
    from vbuild.core.render.ci.common import Plan
    from vbuild.core.render.ci.github import render_workflow, workflow_warnings

    plan, render, files = Plan(manifest, project, targets), manifest.document.render, {}
    if render.pipeline:
        files[manifest.resolve(render.pipeline)] = render_pipeline(plan)
    if render.github:
        if (path := manifest.resolve(render.github)) in files:
            hint = "Give each a file of its own."
            raise manifest.source.error(("render", "github"), 'is the path of "pipeline"', hint)
        files[path] = render_workflow(plan, path)
        for text in workflow_warnings(plan):
            warn(text)
    if files:
        plan.check_image_names()
    return {path: f"# {layout.NOTICE}\n{text}" for path, text in files.items()}
