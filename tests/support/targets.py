"""What vbuild derives from a manifest, without a build."""

from vbuild.core.jobs.projects import open_project
from vbuild.core.manifest import load_manifest
from vbuild.core.plan import all_targets
from vbuild.core.render.arguments import Arguments
from vbuild.core.render.settings import target_settings


def first_target(project):
    manifest = load_manifest(project.root)
    target, read = all_targets(manifest)[0], open_project(manifest)
    return (
        target,
        Arguments(manifest, read).of(target, target.plain_image),
        target_settings(manifest, read, target),
    )
