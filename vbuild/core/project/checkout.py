"""Describe the checkout for the compile step: its git repositories, and the order of its times.

The step makes a repository of its own from this, so that any tool gets git's true answers. The
checkout's .git is never sent: it is large, and holds credentials and every old version of a file.
"""

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

from vbuild.common.protocol.checkout import OBJECTS, Checkout, GitState, format_index, ranks_by_time
from vbuild.common.protocol.files import folders_of, remove, short_digest
from vbuild.core.project import git
from vbuild.core.project.context import Context
from vbuild.core.project.version import is_version_given, reaches_no_tag

_PACK_OPTIONS = ("-q", "--threads=1", "--window=4", "--compression=1")
# Without reuse, the same objects give the same bytes, and so the same cache key, in any clone. For
# more objects than this, that would take too long, and the clone's own packing is kept.
_MOST_PACKED_AFRESH = 20_000
# `git log -- FILE` needs the trees of the commits. Even listing more would take minutes.
_COMMITS_WITH_TREES = 50_000
_RECENT_COMMITS = 2000
_COPIED_FILES = ("shallow", "info/exclude", "info/attributes")


def write_checkout(context: Context, unchanged: Collection[str], store: Path, folder: Path) -> None:
    """Fill `folder`. `store` keeps the packs between builds; the caller locks it.

    `unchanged` are files of the context that count as unchanged, whatever git says.
    """
    packs = _Packs(store, folder / OBJECTS / "pack")

    def counts(repository: git.Repository, path: str) -> bool:
        is_inside = (repository.prefix + path).startswith(context.prefix)
        name = (repository.prefix + path).removeprefix(context.prefix)
        return not is_inside or (name not in unchanged and context.is_source(name))

    folders = ["", *(f"{folder}/" for folder in folders_of(context.prefix))]
    outer_attributes = {f"{folder}.gitattributes" for folder in folders if context.prefix}
    states: list[GitState] = []
    for repository in context.repositories:
        changed = [path for path in sorted(repository.changed) if counts(repository, path)]
        state = GitState(repository.prefix, format_index(repository.index), changed)
        # A submodule also counts as changed for its untracked files.
        untracked = [*repository.untracked, *repository.changed.keys() & repository.submodules]
        state.has_untracked = not context.is_fetched and any(
            counts(repository, path) for path in untracked
        )
        state.submodules = [
            keys["name"]
            for path, keys in git.submodule_settings(repository).items()
            if (repository.folder / path / ".git").exists()
        ]
        if repository.head:
            _add_history(repository, state, packs, () if states else context.hidden_tags)
        # The step makes the blobs of the context's unchanged files. It cannot make these.
        inside = (path for path in changed if (repository.prefix + path).startswith(context.prefix))
        ids = [id for path in inside for id in repository.changed[path]]
        ids += [e.id for e in repository.index if repository.prefix + e.path in outer_attributes]
        if blobs := _present(repository, ids):
            packs.add(repository, blobs, partial(str, blobs))
        states.append(state)
    packs.drop_unused()
    if states:
        states[0].origin = git.origin_address(context.folder)

    has_history = bool(states and states[0].head)
    is_shallow = has_history and "shallow" in states[0].files
    lacks_tags = not has_history or (is_shallow and reaches_no_tag(context.folder))
    checkout = Checkout(context.prefix, states, _ranks(context), lacks_tags)
    checkout.is_version_given = is_version_given() and not context.is_fetched
    checkout.is_patched = context.is_fetched and any(state.changed for state in states)
    checkout.save(folder)
    # File modes are part of the cache key, which must not depend on the user's umask.
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)


def _present(repository: git.Repository, ids: list[str]) -> str:
    """List those of the objects that the repository has. A partial clone may lack some."""
    asked = "".join(f"{id}\n" for id in ids)
    said = asked and git.git_bytes(repository.folder, "cat-file", "--batch-check", stdin=asked)
    answers = (line.split() for line in os.fsdecode(said or b"").splitlines())
    return "".join(f"{id}\n" for id, kind, *_ in answers if kind != "missing")


class _Packs:
    """Packs of git objects. Each is made once, and linked into the folder that is sent."""

    def __init__(self, store: Path, folder: Path) -> None:
        self._store, self._folder, self._used = store, folder, set[Path]()
        folder.mkdir(parents=True)

    def add(self, repository: git.Repository, key: str, list_objects: Callable[[], str]) -> None:
        """`key` must determine what `list_objects` returns."""
        self._used.add(kept := self._store / short_digest(key))
        if not kept.exists():
            remove(draft := self._store / "draft")
            draft.mkdir()
            listed = list_objects()
            afresh = ["--no-reuse-object"] if listed.count("\n") <= _MOST_PACKED_AFRESH else []
            command = ["pack-objects", *_PACK_OPTIONS, *afresh, str(draft.absolute() / "pack")]
            git.git_bytes(repository.folder, *command, stdin=listed)
            draft.rename(kept)
        for path in (*kept.glob("*.pack"), *kept.glob("*.idx")):
            with suppress(FileExistsError):
                os.link(path, self._folder / path.name)

    def drop_unused(self) -> None:
        for path in set(self._store.iterdir()) - self._used:
            remove(path)


def _add_history(
    repository: git.Repository, state: GitState, packs: _Packs, hidden_tags: Collection[str]
) -> None:
    """Add the branch, the tags, and the commits that they reach."""
    head = state.head = repository.head

    def ask(*arguments: str) -> str:
        return git.git(repository.folder, "--no-replace-objects", *arguments) or ""

    paths = (word for name in _COPIED_FILES for word in ("--git-path", name))
    *copied, short = ask("rev-parse", *paths, "--short", head).splitlines()
    for name, path in zip(_COPIED_FILES, copied, strict=True):
        with suppress(FileNotFoundError, NotADirectoryError):
            lines = os.fsdecode((repository.folder / path).read_bytes()).splitlines()
            # The comments in git's own template differ between its releases.
            if kept := [f"{line}\n" for line in lines if line and not line.startswith("#")]:
                state.files[name] = "".join(kept)
    listed = ask("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags").splitlines()
    tags = "".join(f"{line}\n" for line in listed if line.split("/", 2)[2] not in hidden_tags)
    branch = f"refs/heads/{repository.branch}"
    state.files["HEAD"] = f"ref: {branch}\n" if repository.branch else f"{head}\n"
    state.files |= {"packed-refs": tags} | ({branch: f"{head}\n"} if repository.branch else {})
    state.abbrev = len(short)

    def objects(*revisions: str) -> str:
        commits = ask("rev-list", "--objects", "--filter=tree:0", *revisions, "--")
        with_trees = ("rev-list", "--objects", "--filter=blob:none", "--missing=allow-any")
        # `git log --simplify-by-decoration` reads the first commit's tree.
        choices = (f"-n{_COMMITS_WITH_TREES}", "--max-parents=0")
        return commits + "".join(ask(*with_trees, choice, *revisions, "--") for choice in choices)

    # A new commit must not pack the whole history again. So the history is cut at a commit that
    # is chosen by its hash, as one in 256 is: every clone then cuts it at the same place.
    recent = ask("rev-list", "--first-parent", f"-n{_RECENT_COMMITS}", head, "--").split()
    cut = next((commit for commit in recent if commit.startswith("00")), recent[-1])
    shallow = state.files.get("shallow", "")
    packs.add(repository, f"{cut} {shallow}", lambda: objects(cut))
    packs.add(
        repository,
        f"{cut} {head} {tags} {shallow}",
        lambda: (
            objects(head, f"^{cut}")
            + ask("rev-list", "--objects", "--filter=tree:0", "--tags", f"^{head}", "--")
        ),
    )


def _ranks(context: Context) -> dict[str, int]:
    """Order the sources, so that make, Cython and setuptools remake what they would here.

    The files that git has unchanged share rank 0, because their times differ in every clone. All
    others are later, in the order of their times.
    """
    tracked, changed = set(), set()
    for repository in context.repositories:
        tracked |= {repository.prefix + entry.path for entry in repository.index}
        changed |= {repository.prefix + path for path in repository.changed}
    unchanged = tracked - changed
    later = [name for name in context.files if context.prefix + name not in unchanged]
    times = _times(context.folder, later)

    # An untracked file with a tracked namesake was probably generated, as a.c is from a.pyx and
    # build/lib/a.py from a.py. If anything has been edited and committed since, it is out of date.
    untracked = [name for name in times if context.prefix + name not in tracked]
    committed = [name for name in context.files if name not in times] if untracked else []
    stems = set(map(_stem, committed))
    generated = [name for name in untracked if _stem(name) in stems]
    newest = max(_times(context.folder, committed).values(), default=0) if generated else 0
    outdated = {name: -1 for name in generated if times[name] < newest}
    return ranks_by_time({n: time for n, time in times.items() if n not in outdated}) | outdated


def _stem(name: str) -> str:
    base = name.rpartition("/")[2]
    return base.partition(".")[0] or base


def _times(folder: Path, names: list[str]) -> dict[str, int]:
    times = {}
    for name in names:
        with suppress(FileNotFoundError, NotADirectoryError):
            times[name] = os.lstat(f"{folder}/{name}").st_mtime_ns
    return times
