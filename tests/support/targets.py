"""What vbuild derives from a manifest, without a build."""

from vbuild.manifest import load_manifest
from vbuild.plan import all_targets
from vbuild.project import read_project
from vbuild.render.arguments import target_arguments
from vbuild.render.settings import target_settings


def first_target(project):
    manifest = load_manifest(project.root)
    target, read = all_targets(manifest)[0], read_project(manifest)
    return target, target_arguments(manifest, read, target), target_settings(manifest, read, target)
