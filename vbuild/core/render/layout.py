"""The names and places that rendered files and their readers agree on."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from vbuild.common.protocol.files import GENERATED_MARK, PROGRAMS_FILE, is_generated
from vbuild.core.manifest import Manifest
from vbuild.core.plan import Target, default_variant
from vbuild.core.project import Project

BAKE_FILE = "docker-bake.json"
TARGETS_FILE = "targets.json"
# Replaces `docker` in a project where setuptools would mistake that folder for a package.
HIDDEN_FOLDER = ".docker"

NOTICE = f"{GENERATED_MARK} from versions.json. Do not edit: change that and run `vbuild render`."
# The labels `vbuild.cache.project` and `.mount` identify the image of an exported cache mount.
EXPORT_LABEL = "vbuild.cache"
# Secrets that the templates always mount.
OWN_SECRETS = {"ca-bundle", "netrc", "vbuild-run", "vbuild-urls", "ccache-remote"}
SLOTS_ID = "vbuild-slots"
# Stages of the templates that a build context can replace.
RELEASE_STAGE = "vbuild-release"
TARGETS_STAGE = "vbuild-targets"
CHECKOUT_STAGE = "vbuild-checkout"
SOURCES_STAGE = "vbuild-sources"
PACKAGES_STAGE = "vbuild-packages"
REPAIRED_STAGE = "repaired"
# The checked wheel, with its warnings beside it.
CHECKED_STAGE = "vbuild-checked"
# These find the newest releases of the requirements. A Dockerfile may have neither.
TORCH_HASHES_STAGE = "vbuild-torch-hashes"
NEWEST_STAGES = ("vbuild-newest-torch", "vbuild-newest-requirements")

_MAIN, _CPU, _CUDA = "Dockerfile", "Dockerfile.cpu", "Dockerfile.cuda"


def folder(manifest: Manifest) -> Path:
    return manifest.resolve(manifest.document.render.dir)


def relative(manifest: Manifest, name: str) -> str:
    """A rendered file's path from the project's root."""
    return os.path.relpath(folder(manifest) / name, manifest.root)


def cache_id(project: str, tool: str, scope: str) -> str:
    return f"vbuild/{project}/{tool}/{scope}"


def dockerfiles(manifest: Manifest, targets: Sequence[Target]) -> dict[str, list[Target]]:
    """The targets of each Dockerfile, by its name. Each list starts with that file's default.

    CUDA and CPU targets have a file each, and the manifest's default gets the name `Dockerfile`.
    """
    default = default_variant(manifest)
    targets = sorted(
        targets, key=lambda target: (bool(target.package), target.variant.stem != default)
    )
    main = folder(manifest) / _MAIN
    is_users = main.exists() and (
        not is_generated(main) or main.resolve() in own_dockerfiles(manifest)
    )
    cuda, cpu = (_MAIN, _CPU) if targets[0].variant.cuda or is_users else (_CUDA, _MAIN)
    files: dict[str, list[Target]] = {}
    for target in targets:
        files.setdefault(cuda if target.variant.cuda else cpu, []).append(target)
    return files


def possible_files(manifest: Manifest) -> Iterator[Path]:
    """Every path at which `vbuild render` may write a file for Docker."""
    top = folder(manifest)
    for name in (_MAIN, _CPU, _CUDA):
        yield from (top / name, top / f"{name}.dockerignore")
    yield from (top / name for name in (BAKE_FILE, TARGETS_FILE, PROGRAMS_FILE))


def own_dockerfiles(manifest: Manifest) -> set[Path]:
    """The real paths of the Dockerfiles that the manifest names as the project's own."""
    names = (variant.settings.dockerfile for variant in manifest.variants)
    return {manifest.resolve(name).resolve() for name in names if name}


def docker_context(manifest: Manifest, project: Project) -> Path:
    """Return a plain Docker build's context: the nearest folder with sources and rendered files."""
    return Path(os.path.commonpath([project.context, folder(manifest)]))


def is_sent_to_docker(path: Path, manifest: Manifest, project: Project) -> bool:
    context = docker_context(manifest, project)
    ignored = (context / pattern for pattern in ignore_patterns(manifest, project))
    return path.is_relative_to(context) and not any(map(path.is_relative_to, ignored))


def ignore_patterns(manifest: Manifest, project: Project) -> list[str]:
    inner = os.path.relpath(project.context, docker_context(manifest, project))
    tops = dict.fromkeys(
        os.path.normpath(f"{top}/{n}") for top in (".", inner) for n in (".venv", "dist")
    )
    patterns = ["**/.git", "**/__pycache__", *tops]
    if any(own.needs("setuptools-scm") and not own.top for own in project.packages.values()):
        # setuptools then ships the files that git tracks, which its index lists.
        patterns.append(f"!{os.path.normpath(f'{inner}/.git/index')}")
    return patterns
