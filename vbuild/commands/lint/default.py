"""The Dockerfile that `vbuild graph` draws."""

from pathlib import Path

from vbuild.core.dockerfile.saved import read_saved
from vbuild.core.errors import InputError
from vbuild.core.text import shown


def dockerfile_to_draw(path: Path | None, manifest: Path | None) -> tuple[str, str]:
    """Return the text and the name of the Dockerfile to draw."""
    if path is None:
        from vbuild.commands.lint.manifests import nearest_manifest

        if manifest := manifest or nearest_manifest(Path.cwd()):
            return _of_manifest(manifest)
        path = Path()
    if path.is_dir():
        path /= "Dockerfile"
        if not path.exists():
            raise InputError(
                "there is no such file",
                where=shown(path),
                hint="Name one: `vbuild graph path/to/Dockerfile`.",
            )
    return read_saved(path), shown(path)


def _of_manifest(path: Path) -> tuple[str, str]:
    from vbuild.core.jobs.projects import open_project
    from vbuild.core.manifest import load_manifest
    from vbuild.core.plan import Selection, all_targets, rendered_targets, select
    from vbuild.core.render import layout
    from vbuild.core.render.dockerfiles import render_dockerfile

    manifest = load_manifest(path)
    target = select(manifest, Selection())[0]
    if target.settings.dockerfile:
        return dockerfile_to_draw(manifest.resolve(target.settings.dockerfile), None)
    name, targets = next(
        iter(layout.dockerfiles(manifest, rendered_targets(all_targets(manifest))).items())
    )
    text = render_dockerfile(manifest, open_project(manifest), targets, name)
    return text, f"the rendered {name}"
