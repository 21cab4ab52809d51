"""Apply unified diffs to fetched sources."""

import codecs
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from vbuild.common.protocol.files import walk
from vbuild.common.sources import SourceError
from vbuild.common.sources.git import run_git

_HOW = "Make it with `git diff --output=FILE` at the top of the sources, after the earlier patches."


def apply_patches(tree: Path, patches: Sequence[tuple[str, bytes]]) -> None:
    """Each patch has its name. git replaces a file, so another hard link to it is untouched."""
    before = _marks(tree)
    for name, text in patches:
        text = text.removeprefix(codecs.BOM_UTF8)
        # A diff of a file with CRLF has those too, but not in its own lines.
        if re.search(rb"(?m)^\+\+\+ .*\r$", text):
            text = text.replace(b"\r\n", b"\n")
        # Without a repository, git patches the files of submodules too, and skips none.
        variables = {"GIT_DIR": os.devnull}
        whole = text.removesuffix(b"\n") + b"\n"
        has_passed, said = run_git(tree, "apply", "-p1", variables=variables, stdin=whole)
        if not has_passed:
            raise SourceError(_explain(name, os.fsdecode(text), said, tree), _HOW)
    # The order of the sources' times is an input of the build, so it must not depend on the clock.
    latest = max((time for _, time in before.values()), default=0) + 10**9
    for name, mark in _marks(tree).items():
        if mark != before.get(name):
            os.utime(tree / name, ns=(latest, latest), follow_symlinks=False)
    if (tree / ".git").exists():
        # Some backends ship only the files that git tracks.
        run_git(tree, "add", "--all", "--force")
        run_git(tree, "submodule", "foreach", "--recursive", "git add --all --force")


def _marks(tree: Path) -> dict[str, tuple[int, int]]:
    statuses = {name: (tree / name).lstat() for name in walk(tree, (".git",))}
    return {name: (status.st_ino, status.st_mtime_ns) for name, status in statuses.items()}


def _explain(name: str, text: str, said: str, tree: Path) -> str:
    """git names a hunk only by its file and its first line there."""
    if failed := re.search(r"patch failed: (.*):(\d+)", said):
        for line, file, number, header in _hunks(text):
            if file == failed[1] and re.match(rf"@@ -{failed[2]}\b", header):
                lacks_crlf = "\r\n" not in text and _has_crlf(tree / file)
                why = "\n  That file has CRLF line ends, and the patch has not." * lacks_crlf
                return f"{name}:{line}: hunk {number} of {file} does not apply: {header}{why}"
    return f"{name} does not apply: {said.replace('error: ', '')}"


def _has_crlf(path: Path) -> bool:
    return path.is_file() and b"\r\n" in path.read_bytes()


def _hunks(text: str) -> Iterator[tuple[int, str, int, str]]:
    file, number = "", 0
    for line, content in enumerate(text.split("\n"), 1):
        if content.startswith(("--- ", "+++ ")) and "/dev/null" not in content:
            file, number = content.partition("/")[2].partition("\t")[0], 0
        elif header := re.match(r"@@ -\S+ \+\S+ @@", content):
            number += 1
            yield line, file, number, header[0]
