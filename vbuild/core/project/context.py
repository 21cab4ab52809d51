"""The context: the files that a build sees."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vbuild.common.protocol.checkout import GITLINK
from vbuild.common.protocol.files import walk
from vbuild.core.project import git


@dataclass(frozen=True)
class Revision:
    commit: str
    changed: list[str]
    """The context's paths that differ from the commit, untracked ones included."""


@dataclass(frozen=True)
class Context:
    folder: Path
    files: list[str]
    """A file that git tracks is listed even if it has been deleted."""
    revision: Revision | None
    """None outside git."""
    empty_submodules: tuple[str, ...] = ()
    prefix: str = ""
    """The folder's path in its checkout, such as "python/"."""
    repositories: Sequence[git.Repository] = ()
    """The checkout, and then the repositories inside the context."""
    private: Collection[Path] = ()
    """The files that hold secrets or keys. No build gets them as sources."""
    outputs: tuple[str, ...] = ()
    """The folders that vbuild writes to, relative to the context, each ending with a slash."""
    hidden_tags: Collection[str] = ()
    """The checkout's tags that a build must not see."""
    is_fetched: bool = False
    """Whether it is a package's "source", whose version nothing may change."""

    def is_source(self, name: str) -> bool:
        wheel_at_top = "./" in self.outputs and "/" not in name and name.endswith(".whl")
        is_output = name.startswith(self.outputs) or wheel_at_top
        return not (is_output or is_private(f"{self.folder}/{name}", self.private))


def is_private(path: Path | str, private: Collection[Path]) -> bool:
    """Whether a path is one of these files, under any name or through any link."""
    return bool(private) and os.path.isfile(path) and any(p.samefile(path) for p in private)  # noqa: PTH113


def read_context(folder: Path, *outputs: Path, private: Collection[Path] = ()) -> Context:
    """`outputs` are folders that vbuild writes to. Neither they nor `private` are sources."""
    real = folder.resolve()
    inside = tuple(f"{os.path.relpath(path.resolve(), real)}/" for path in outputs)
    empty = Context(folder, [], None, private=private, outputs=inside)
    if not git.in_git(folder):
        return replace(empty, files=sorted(filter(empty.is_source, walk(folder, (".git",)))))

    top, prefix = git.locate(folder)
    repositories = list(git.read_repositories(top, prefix))

    def sources_among(paths: list[str]) -> list[str]:
        names = (path.removeprefix(prefix) for path in paths if path.startswith(prefix))
        return sorted(set(filter(empty.is_source, names)))

    names = sources_among([path for one in repositories for path in _files(one, prefix)])
    checkout = repositories[0]
    return replace(
        empty,
        files=[name for name in names if not name.endswith("/")],
        revision=Revision(checkout.head, sources_among([*checkout.changed, *checkout.untracked])),
        empty_submodules=tuple(name[:-1] for name in names if name.endswith("/")),
        prefix=prefix,
        repositories=repositories,
    )


def _files(repository: git.Repository, within: str) -> Iterator[str]:
    """Yield the paths that a repository tracks or does not ignore, with its prefix.

    A submodule that is not checked out is listed by its path with a slash at the end.
    """
    prefix = repository.prefix
    yield from (prefix + entry.path for entry in repository.index if entry.mode != GITLINK)
    yield from (prefix + name for name in repository.untracked if not name.endswith("/"))
    for name in repository.submodules:
        inner = repository.folder / name
        if not f"{prefix}{name}".startswith(within) or (inner / ".git").exists():
            continue
        if inner.is_dir() and any(inner.iterdir()):
            yield from (f"{prefix}{name}/{file}" for file in walk(inner))
        # `update = none` marks a submodule as optional.
        elif git.submodule_settings(repository).get(name, {}).get("update") != "none":
            yield f"{prefix}{name}/"
