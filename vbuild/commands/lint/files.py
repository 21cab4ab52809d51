"""Which files are linted, and as what."""

import os
import re
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path

from vbuild.core.dockerfile.saved import LIMIT_MB
from vbuild.core.errors import InputError
from vbuild.core.project import git
from vbuild.core.text import shown


class Kind(Enum):
    DOCKERFILE = auto()
    SHELL = auto()
    YAML = auto()
    MARKDOWN = auto()


_BY_SUFFIX = {
    **dict.fromkeys((".sh", ".bash", ".zsh"), Kind.SHELL),
    **dict.fromkeys((".yml", ".yaml"), Kind.YAML),
    **dict.fromkeys((".md", ".mdx", ".markdown"), Kind.MARKDOWN),
}
_DOCKERFILE = re.compile(
    r"(^|[-_.])(Docker|Container)file($|[-_.])|(^|\.)(docker|container)file$|^dockerfile\."
)
# Templates, copies, and files that are only about Dockerfiles.
_NOT_DOCKERFILE = re.compile(
    r"\.((docker|container)ignore|j2|jinja2?|te?mpl|template|tpl|in|erb|m4|bak|orig|rej|swp|tmp"
    r"|patch|diff|pyc?|pyi|go|rs|rb|lua|vim|[jt]sx?|java|c|h|json|toml|hcl|txt|rst|html|png|svg)$|~$"
)
_SHEBANG = re.compile(rb"#!.*\b(ba|da|k|z)?sh\b")


def files_in(path: Path) -> Iterator[tuple[Path, Kind]]:
    """Yield the files to lint. A file named directly defaults to being a Dockerfile."""
    if path.is_file():
        yield path, _kind_of(path) or Kind.DOCKERFILE
        return
    if not path.is_dir():
        raise InputError(
            "there is no such file or folder", where=shown(path), hint="Check the path."
        )
    for file in sorted(_listing(path)):
        # Skip symbolic links: the target is either listed too, or outside this folder.
        if (kind := _kind_of(file)) and file.is_file() and not file.is_symlink():
            # YAML or Markdown of such a size is data, and must not fail every run.
            is_data = kind in (Kind.YAML, Kind.MARKDOWN) and file.stat().st_size > LIMIT_MB * 2**20
            if not is_data:
                yield file, kind


def _listing(folder: Path) -> set[Path]:
    """List a folder's files, leaving out submodules, which are other projects."""
    if git.in_git(folder):
        names = git.git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        return {folder / name for name in (names or "").split("\0")[:-1]}
    found: set[Path] = set()
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        found.update(Path(parent, name) for name in files)
    return found


def _kind_of(path: Path) -> Kind | None:
    if kind := _BY_SUFFIX.get(path.suffix.lower()):
        return kind
    if _DOCKERFILE.search(path.name) and not _NOT_DOCKERFILE.search(path.name):
        return Kind.DOCKERFILE
    return Kind.SHELL if not path.suffix and _has_shebang(path) else None


def _has_shebang(path: Path) -> bool:
    try:
        if not path.is_file():  # opening a pipe would hang
            return False
        with path.open("rb") as file:
            return bool(_SHEBANG.match(file.readline(100)))
    except OSError:
        return False
