"""Render targets as text files. The same inputs give the same bytes on any machine."""

from collections.abc import Callable
from pathlib import Path

from vbuild.manifest import Manifest
from vbuild.plan import Target, all_targets, check_distinct_wheels, rendered_targets
from vbuild.project import Project
from vbuild.project.discovery import changes_own_wheel
from vbuild.protocol.files import is_generated
from vbuild.render import layout
from vbuild.render.bake import render_bake
from vbuild.render.dockerfiles import render_dockerfile
from vbuild.render.programs import render_programs
from vbuild.text import shown

# These files hold shell scripts, which a checkout with CRLF line ends would break.
_ATTRIBUTES = (f"{layout.PROGRAMS_FILE} linguist-generated text eol=lf", "Dockerfile* text eol=lf")


def render_files(
    manifest: Manifest, project: Project, warn: Callable[[str], None]
) -> dict[Path, str]:
    """Return the text of each file that `vbuild render` writes, by path."""
    targets, folder = all_targets(manifest), layout.folder(manifest)
    files = _pipelines(manifest, project, targets)
    if not (targets := rendered_targets(targets)):
        return files
    check_distinct_wheels(targets)
    if effect := changes_own_wheel(project.package, folder):
        warn(
            f"{effect}, in builds without vbuild such as `pip install .`\n"
            f'  Set "render": {{"dir": "{layout.HIDDEN_FOLDER}"}}, and remove {shown(folder)}.'
        )
    files[folder / layout.BAKE_FILE] = render_bake(manifest, project, targets)
    ignored = "\n".join([f"# {layout.NOTICE}", *layout.ignore_patterns(manifest, project), ""])
    for name, own in layout.dockerfiles(manifest, targets).items():
        files[folder / name] = render_dockerfile(manifest, project, own, name)
        files[folder / f"{name}.dockerignore"] = ignored
    files[folder / layout.PROGRAMS_FILE] = render_programs()
    attributes = folder / layout.ATTRIBUTES_FILE
    if not attributes.exists() or is_generated(attributes):
        files[attributes] = "\n".join([f"# {layout.NOTICE}", *_ATTRIBUTES, ""])
    elif layout.PROGRAMS_FILE.encode() not in attributes.read_bytes():
        warn("\n  ".join([f"{shown(attributes)} is your own file, so add to it:", *_ATTRIBUTES]))
    return files


def _pipelines(manifest: Manifest, project: Project, targets: list[Target]) -> dict[Path, str]:
    # Import these lazily: YAML is slow to import, and a build does not need it.
    from vbuild.render.ci.buildkite import render_pipeline
    from vbuild.render.ci.common import Plan
    from vbuild.render.ci.github import render_workflow

    plan, render, files = Plan(manifest, project, targets), manifest.document.render, {}
    if render.pipeline:
        files[manifest.resolve(render.pipeline)] = render_pipeline(plan)
    if render.github:
        if (path := manifest.resolve(render.github)) in files:
            hint = "Give each a file of its own."
            raise manifest.source.error(("render", "github"), 'is the path of "pipeline"', hint)
        files[path] = render_workflow(plan, path)
    if files:
        plan.check_image_names()
    return {path: f"# {layout.NOTICE}\n{text}" for path, text in files.items()}
