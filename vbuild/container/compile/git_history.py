"""Provide a git repository for projects that get their version from git, as with versioneer.

The sources come without .git. The host sends the commits and the tags instead, with no file
contents, and a `git` on PATH answers questions about the project from those. No .git appears among
the sources, because a setup.py that sees one may try to fetch submodules.
"""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Any

from vbuild.container.compile.compilers import SHIMS, program
from vbuild.container.paths import GIT_HISTORY
from vbuild.container.process import write_script
from vbuild.container.reporting import StepError
from vbuild.protocol.settings import GIT_COMMITS, GIT_REFS, MOUNT


def describe() -> str:
    """Return the refs from the host. git's answers depend only on these and on VBUILD_VERSION."""
    return (MOUNT / GIT_REFS).read_text() if (MOUNT / GIT_REFS).exists() else ""


def install(env: dict[str, str], folders: list[Path], tag: str | None) -> None:
    """Put the `git` shim on PATH in `env`.

    `folders` are the source tree and the package's folder. If `tag` is given, it points to HEAD and
    replaces all other tags.
    """
    refs: dict[str, Any] = json.loads(describe() or "{}")
    if not (real := shutil.which("git")) or not (refs or tag):
        return
    if not GIT_HISTORY.exists():
        _create(refs, tag)
    dirty = "1" if refs.get("dirty") and not tag else ""
    words = shlex.join([real, str(GIT_HISTORY), dirty, *map(str, folders)])
    write_script(SHIMS / "git" / "git", f'exec {program("git_shim")} {words} "$@"')
    env["PATH"] = f"{SHIMS / 'git'}:{env['PATH']}"


def _git(*arguments: str, stdin: bytes = b"") -> str:
    # A fixed author and time give the stand-in commit the same hash in every build.
    fields = {"NAME": "vbuild", "EMAIL": "vbuild@localhost", "DATE": "315532800 +0000"}
    who = {f"GIT_{role}_{k}": v for role in ("AUTHOR", "COMMITTER") for k, v in fields.items()}
    env = {**os.environ, **who, "GIT_DIR": str(GIT_HISTORY)}
    done = subprocess.run(["git", *arguments], input=stdin, env=env, capture_output=True)
    if done.returncode:
        raise StepError(
            f"could not give the build its git history: {done.stderr.decode(errors='replace')}"
            "Set VBUILD_VERSION to the version."
        )
    return done.stdout.decode().strip()


def _create(refs: dict[str, Any], tag: str | None) -> None:
    is_sha256 = len(refs.get("head", "")) == 64
    _git("init", "-q", "--bare", *(["--object-format=sha256"] if is_sha256 else []))
    if refs:
        _git("index-pack", "--stdin", stdin=(MOUNT / GIT_COMMITS).read_bytes())
        _git("config", "core.abbrev", str(refs["abbrev"]))
        if refs["shallow"]:
            (GIT_HISTORY / "shallow").write_text(refs["shallow"])
    head = refs.get("head") or _git("commit-tree", "-m", "Sources", _git("mktree"))
    named = {} if tag else dict(refs["tags"])
    if branch := refs.get("branch"):
        named[branch] = head
    (GIT_HISTORY / "packed-refs").write_text(
        "".join(f"{at} {name}\n" for name, at in named.items())
    )
    (GIT_HISTORY / "HEAD").write_text(f"ref: {branch}\n" if branch else f"{head}\n")
    if tag:
        _git("tag", "-a", "-m", tag, tag)
