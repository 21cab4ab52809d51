"""Find which of a repository's packages a target needs, from what is known before a build."""

from collections.abc import Iterable, Sequence

from vbuild.core.manifest import Manifest
from vbuild.core.plan import Target, all_targets, by_group
from vbuild.core.project import Project
from vbuild.core.project.requirements import requirement_name
from vbuild.core.render.settings import install_settings


def has_local_requirements(manifest: Manifest, project: Project) -> bool:
    """Whether the project has several packages, or a test or an image requires its only one.

    The second case arises when they ask for one of the package's own extras.
    """
    lines = (
        line
        for variant in manifest.variants
        for own in (variant.settings.test.requires, *(i.requires for i in variant.images.values()))
        for line in own
    )
    return bool(project.others) or project.name in map(requirement_name, lines)


def partners(target: Target, targets: Iterable[Target]) -> dict[str | None, Target]:
    """Return each other package's target in this group: for this Python, or else the oldest."""
    found: dict[str | None, Target] = {}
    for other in targets:
        is_partner = other.group == target.group and other.package != target.package
        if is_partner and (other.package not in found or other.python == target.python):
            found[other.package] = other
    return found


def _declared(project: Project, lines: Iterable[str]) -> list[str | None]:
    """Return the repository's packages that these lines require, directly or indirectly."""
    # Few builds need this, and its imports are slow.
    from vbuild.common.dependencies import follow

    keys = project.keys

    def requires_of(name: str, extra: str) -> list[str]:
        return project.package_of(keys[name]).dependencies_of(extra) if name in keys else []

    names = dict.fromkeys(one.name for one in follow(lines, requires_of))
    return [keys[name] for name in names if name in keys]


def needed_to_compile(manifest: Manifest, project: Project, target: Target) -> list[str | None]:
    if not project.others or target.settings.dockerfile:
        return []
    return _declared(project, install_settings(manifest, project, target).build_requires)


def with_companions(manifest: Manifest, chosen: Sequence[Target]) -> list[Target]:
    """Add the packages that are built beside a chosen target of the main package."""
    groups = {target.group for target in chosen if target.beside}
    return [*chosen, *(t for t in (all_targets(manifest) if groups else ()) if t.group in groups)]


def with_required(manifest: Manifest, project: Project, chosen: Sequence[Target]) -> list[Target]:
    """The chosen targets, and those whose wheels they need."""
    if not project.others:
        return list(chosen)
    every, wanted = all_targets(manifest), list(chosen)
    groups, names = by_group(every), {target.name for target in wanted}
    for target in (target for target in wanted if not target.settings.dockerfile):
        own = install_settings(manifest, project, target)
        lines = [*own.build_requires, *own.test_requires]
        in_images = (key for image in target.images for key in image.settings.packages or ())
        lines += [project.name_of(key) for key in in_images if key in project.others]
        keys = _declared(project, [*lines, *project.package_of(target.package).dependencies])
        for key, other in partners(target, groups[target.group]).items():
            if (key in keys or not target.package) and other.name not in names:
                names.add(other.name)
                wanted.append(other)
    return [target for target in every if target.name in names]
