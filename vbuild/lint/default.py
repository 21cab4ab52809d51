"""The Dockerfile that `vbuild graph` draws."""

from pathlib import Path

from vbuild.dockerfile.saved import read_saved
from vbuild.errors import InputError
from vbuild.text import shown


def dockerfile_to_draw(path: Path | None, manifest: Path | None) -> tuple[str, str]:
    """Its text and its name."""
    if path is None:
        from vbuild.lint.manifests import holds_bake_variables, nearest_manifest

        manifest = manifest or nearest_manifest(Path.cwd())
        if manifest and not holds_bake_variables(manifest):
            return _rendered(manifest)
        # Bake variables describe the hand-written Dockerfile beside them.
        path = manifest.parent if manifest else Path()
    if path.is_dir():
        path /= "Dockerfile"
        if not path.exists():
            raise InputError(
                "there is no such file",
                where=shown(path),
                hint="Name one: `vbuild graph path/to/Dockerfile`.",
            )
    return read_saved(path).text, shown(path)


def _rendered(path: Path) -> tuple[str, str]:
    from vbuild.manifest import load_manifest
    from vbuild.plan import Selection, all_targets, select
    from vbuild.project import read_project
    from vbuild.render.dockerfiles import dockerfile_name, render_dockerfile

    manifest = load_manifest(path)
    name = dockerfile_name(select(manifest, Selection())[0])
    text = render_dockerfile(manifest, read_project(manifest), all_targets(manifest), name)
    return text, f"the rendered {name}"
