"""The commits and tags of a project that runs git itself to learn its version."""

import configparser
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from vbuild.project import Package, git
from vbuild.protocol.settings import GIT_COMMITS, GIT_REFS

_DESCRIBE = re.compile(rb"\bgit\b.{0,80}\bdescribe\b", re.DOTALL | re.IGNORECASE)


def git_tag_prefix(package: Package) -> str | None:
    """What the project's tags start with, or None if its build does not ask git for them."""
    if package.needs("versioneer"):
        config = configparser.ConfigParser(interpolation=None)
        with suppress(configparser.Error, UnicodeError):
            config.read(package.folder / "setup.cfg", "utf-8")
        stated = package.table("tool", "versioneer").get("tag_prefix")
        return str(stated or config.get("versioneer", "tag_prefix", fallback="")).strip("'\"")
    # version.py finds these projects' versions, and their file finders must not see a repository.
    if package.needs("setuptools-scm") or package.needs("hatch-vcs"):
        return None
    return "v" if any(map(_DESCRIBE.search, _build_scripts(package))) else None


def _build_scripts(package: Package) -> Iterator[bytes]:
    """setup.py, and the modules beside it that it imports."""
    for name in ("setup", *sorted(package.setup_py.imports)):
        if (path := package.folder / f"{name}.py").is_file():
            yield path.read_bytes()


def history_files(folder: Path, head: str) -> dict[str, bytes]:
    """Return the files from which the compile step makes a repository: commits and refs only."""

    def ask(*arguments: str) -> str:
        return (git.git(folder, *arguments, may_fail=True) or "").strip()

    tags = ask("for-each-ref", f"--merged={head}", "--format=%(refname) %(objectname)", "refs/tags")
    shallow = folder / ask("rev-parse", "--git-path", "shallow")
    refs = {
        "head": head,
        "branch": ask("symbolic-ref", "-q", "HEAD"),
        "tags": dict(line.split() for line in tags.splitlines()),
        "abbrev": len(ask("rev-parse", "--short", head)),
        "shallow": shallow.read_text() if shallow.is_file() else "",
        "dirty": bool(ask("status", "--porcelain", "--untracked-files=no")),
    }
    # With these options the same commits give the same bytes, and so the same cache key.
    options = (
        "--stdout",
        "-q",
        "--include-tag",
        "--no-reuse-object",
        "--window=0",
        "--compression=1",
    )
    commits = git.git_bytes(folder, "pack-objects", *options, stdin=ask("rev-list", head) + "\n")
    assert commits is not None
    return {GIT_REFS: json.dumps(refs).encode(), GIT_COMMITS: commits}
