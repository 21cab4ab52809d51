"""Targets to text. The same inputs give the same bytes on any machine."""

from pathlib import Path

from vbuild import steps
from vbuild.manifest import Manifest
from vbuild.plan import all_targets, check_distinct_wheels, rendered_targets
from vbuild.project import Project
from vbuild.render import layout
from vbuild.render.bake import render_bake
from vbuild.render.dockerfiles import dockerfile_name, render_dockerfile

_IGNORED = ("**/.git", "**/__pycache__", ".venv", "dist")


def step_files() -> dict[str, str]:
    """The programs that the Dockerfiles run, by file name."""
    headers = {
        ".py": f"# {layout.NOTICE}\n# ruff: noqa\n# fmt: off\n",
        ".sh": f"# {layout.NOTICE}\n",
    }
    paths = sorted(Path(steps.__file__).parent.iterdir())
    return {p.name: headers[p.suffix] + p.read_text("utf-8") for p in paths if p.suffix in headers}


def render_files(manifest: Manifest, project: Project) -> dict[Path, str]:
    """All that `vbuild render` writes."""
    targets, folder = all_targets(manifest), layout.folder(manifest)
    files = {}
    if pipeline := manifest.document.render.pipeline:
        # A build needs no YAML, and so does not wait for its import.
        from vbuild.render.pipeline import render_pipeline

        text = render_pipeline(manifest, project, targets)
        files[manifest.resolve(pipeline)] = f"# {layout.NOTICE}\n{text}"
    if not (targets := rendered_targets(targets)):
        return files
    check_distinct_wheels(targets)
    files[folder / layout.BAKE_FILE] = render_bake(manifest, project, targets)
    for name in dict.fromkeys(map(dockerfile_name, targets)):
        files[folder / name] = render_dockerfile(manifest, project, targets, name)
        files[folder / f"{name}.dockerignore"] = "\n".join([f"# {layout.NOTICE}", *_IGNORED, ""])
    files.update({folder / layout.STEPS_DIR / name: text for name, text in step_files().items()})
    return files
