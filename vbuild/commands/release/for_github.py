"""Whether a repository can take a release's files, and serve the index that links to them."""

import json
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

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
    """Return the names that the tag's Release has already. Raise if one has other bytes."""
    of_release = f"--repo={repository}", "--", tag
    release = _gh("release", "view", "--json=assets,isDraft", *of_release) or {"assets": []}
    # An upload that broke off leaves an asset in another state.
    assets = {one["name"]: one for one in release["assets"] if one["state"] == "uploaded"}
    there = set()
    for file in (file for file in files if file.name in assets):
        digest = (assets[file.name].get("digest") or "").removeprefix("sha256:")
        if not digest:
            with tempfile.TemporaryDirectory() as folder:
                _gh("release", "download", f"--pattern={file.name}", f"--dir={folder}", *of_release)
                digest = file_digest(Path(folder, file.name)).hex()
        # Nobody has seen a draft's files, so those can be replaced.
        if digest == file.sha256 or not release["isDraft"]:
            file.check_same(digest, f"the Release {tag}")
            there.add(file.name)
    return there


def _gh(*arguments: str) -> Any:
    """Return the JSON that `gh` prints, or None if GitHub has no such thing."""
    try:
        done = subprocess.run(["gh", *arguments], capture_output=True, text=True, errors="replace")
    except FileNotFoundError as error:
        hint = "Install it, and log in: https://cli.github.com"
        raise InputError("needs GitHub's command `gh`", where="--github", hint=hint) from error
    if done.returncode and not re.search(r"release not found|HTTP 404", done.stderr):
        message = f"`gh {' '.join(arguments[:2])}` failed: {done.stderr.strip()}"
        raise BuildError(message, hint="Try again. `gh auth status` shows its login.")
    return json.loads(done.stdout) if done.stdout.strip() and not done.returncode else None
