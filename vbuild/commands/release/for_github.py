"""Whether a repository can take a release's files, and serve the index that links to them."""

import json
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from vbuild.commands.release.files import File
from vbuild.common.protocol.files import file_digest
from vbuild.core.errors import BuildError, InputError
from vbuild.core.render.ci.github.scripts import PAGES_BRANCH
from vbuild.core.report.words import size

_TOO_LARGE, _MOST_ASSETS = 2**31, 1000
_ELSEWHERE = 'set "ci": {"pages": false}, and upload the index elsewhere in "ci.after"'


def check_limits(files: Sequence[File]) -> None:
    if len(files) > _MOST_ASSETS:
        message = f"the release has {len(files)} files, and GitHub's limit is {_MOST_ASSETS}"
        raise BuildError(message, hint="Build fewer targets.")
    for file in files:
        if file.size >= _TOO_LARGE:
            raise BuildError(
                f"{file.name} has {size(file.size)}, and GitHub takes only files under 2 GiB",
                hint='Name fewer "gpu_archs", or split them over several variants.',
            )
        if not re.fullmatch(r"[\w.+-]+", file.name, re.ASCII):
            hint = "Use a version without an epoch."
            raise BuildError(f"GitHub would change the name of {file.name}", hint=hint)


def check_pages(repository: str) -> None:
    if (_gh("api", f"repos/{repository}") or {}).get("private"):
        raise BuildError(
            f"{repository} is private, so no installer could download its releases' files",
            hint=f"To release from it, {_ELSEWHERE}.",
        )
    site = _gh("api", f"repos/{repository}/pages") or {}
    source = {"branch": PAGES_BRANCH, "path": "/"}
    if site.get("build_type") == "workflow" or site.get("source") != source:
        raise BuildError(
            f"GitHub Pages does not serve the branch {PAGES_BRANCH} of {repository}",
            hint=f'Under Settings, Pages, choose "Deploy from a branch" and the root of '
            f"{PAGES_BRANCH}. Or {_ELSEWHERE}.",
        )


def already_there(files: Sequence[File], repository: str, tag: str) -> set[str]:
    """Return the names that the tag's Release has already. Raise if it cannot take the others.

    GitHub does not show a draft here. Nobody has seen its files, so they are replaced.
    """
    release = _gh("api", f"repos/{repository}/releases/tags/{quote(tag)}") or {"assets": []}
    # An upload that broke off leaves an asset in another state.
    assets = {one["name"]: one for one in release["assets"] if one["state"] == "uploaded"}
    for file in files:
        if file.name in assets:
            digest = assets[file.name].get("digest") or _digest(repository, tag, file.name)
            file.check_same(digest.removeprefix("sha256:"), f"the Release {tag}")
        elif release.get("immutable"):
            raise BuildError(
                f"the Release {tag} is published and immutable, so it cannot take {file.name}",
                hint="Push a tag for a new version. Let the workflow make its Release, or leave "
                "yours a draft.",
            )
    return set(assets)


def _digest(repository: str, tag: str, name: str) -> str:
    """GitHub states no digest for an older asset."""
    with tempfile.TemporaryDirectory() as folder:
        flags = f"--pattern={name}", f"--dir={folder}", f"--repo={repository}"
        _gh("release", "download", *flags, "--", tag)
        return file_digest(Path(folder, name)).hex()


def _gh(*arguments: str) -> Any:
    """Return the JSON that `gh` prints, or None if GitHub has no such thing."""
    try:
        done = subprocess.run(["gh", *arguments], capture_output=True, text=True, errors="replace")
    except FileNotFoundError as error:
        hint = "Install it, and log in: https://cli.github.com"
        raise InputError("needs GitHub's command `gh`", where="--github", hint=hint) from error
    if done.returncode and "HTTP 404" not in done.stderr:
        message = f"`gh {' '.join(arguments[:2])}` failed: {done.stderr.strip()}"
        raise BuildError(message, hint="Try again. `gh auth status` shows its login.")
    return json.loads(done.stdout) if done.stdout.strip() and not done.returncode else None
