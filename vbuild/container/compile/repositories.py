"""Make the sources a git checkout again, so that any tool gets git's true answers about them.

The host sends each repository's commits, tags and index. The blobs of unchanged files are made
here, from the sources. There are no other branches, and no old versions of files.
"""

import hashlib
import json
import os
import shutil
import subprocess
import zlib
from collections.abc import Collection
from io import BytesIO
from pathlib import Path
from typing import IO

from vbuild.common.protocol import checkout
from vbuild.common.protocol.checkout import GITLINK, Checkout, GitState, format_index, parse_index
from vbuild.common.protocol.files import is_in_import_package, open_entry, remove, walk
from vbuild.common.wheelcheck.findings import some
from vbuild.container.paths import BUILD_ROOT, CHECKOUT, GIT_FOLDERS, SOURCE, installed_packages
from vbuild.container.reporting import StepError

# The blobs that were made from the sources. They stay between builds.
_BLOBS = BUILD_ROOT / "git-blobs"
# git finds the repository through this file, while the sources have no .git of their own.
_POINTER = BUILD_ROOT / ".git"
_OUTERMOST = GIT_FOLDERS / "0"
# A fixed author and time give a commit that is made here the same hash in every build.
_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "vbuild"), ("EMAIL", "vbuild@localhost"), ("DATE", "@0 +0000"))
}


def _is_plain_build() -> bool:
    return not CHECKOUT.exists()


def read_checkout() -> Checkout:
    """Return what the host has sent or, in a plain Docker build, what the context shows."""
    if not _is_plain_build():
        return Checkout.load(CHECKOUT)
    times = {name: (SOURCE / name).lstat().st_mtime_ns for name in walk(SOURCE, (".git",))}
    found = Checkout(ranks=checkout.ranks_by_time(times))
    found.is_version_given = bool(os.environ.get("VBUILD_VERSION"))
    if (index := SOURCE / ".git" / "index").is_file():
        _create(_OUTERMOST, GitState(""), SOURCE)
        shutil.copyfile(index, _OUTERMOST / "index")
        found.repositories = [GitState("", _git(_OUTERMOST, "ls-files", "-z", "--stage"))]
        remove(GIT_FOLDERS)
    # Only a source that was fetched in the builder has its history.
    if (tags := SOURCE / ".git" / "packed-refs").is_file() and found.repositories:
        state, found.lacks_tags = found.repositories[0], False
        state.head = tags.with_name("HEAD").read_text().strip()
        state.files = {
            "HEAD": f"{state.head}\n",
            "packed-refs": tags.read_text(),
            "objects/info/alternates": f"{_BLOBS}\n{tags.with_name('objects')}\n",
        }
    return found


def check_tracked_files_are_known(found: Checkout, package_dir: str) -> None:
    """In a plain Docker build, raise if setuptools would ask about a file that no index covers."""
    if not _is_plain_build() or "setuptools_scm" not in installed_packages():
        return
    if (SOURCE / package_dir / "PKG-INFO").exists():
        return
    entries = (entry for state in found.repositories for entry in parse_index(state.index))
    submodules = tuple(f"{entry.path}/" for entry in entries if entry.mode == GITLINK)
    unknown = [
        name
        for name in found.ranks
        if (name.startswith(submodules) or not found.repositories) and not name.endswith(".py")
        if is_in_import_package(SOURCE, name)
    ]
    if unknown:
        raise StepError(
            f"setuptools-scm ships {some(unknown)} only if git tracks it, and a plain Docker build "
            "sees only the .git/index at the top of its context\nBuild with `vbuild build`."
        )


def install(found: Checkout, top: Path, tag: str | None) -> None:
    """Create the repositories for the sources under `top`.

    If `tag` is given, it replaces all other tags, and the checkout appears to be at that tag with
    no changes.
    """
    states = found.repositories or ([GitState("")] if tag else [])
    if not shutil.which("git"):
        return
    used: set[str] = set()
    for number, state in enumerate(states):
        folder, tree = GIT_FOLDERS / str(number), top / state.prefix
        hides_changes = bool(tag or found.is_patched) and not number
        _create(folder, state, tree)
        changed = set(state.changed)
        used |= _fill_index(folder, state.index, tree, changed, hides_changes)
        if number and tree.is_dir():
            remove(tree / ".git")
            (tree / ".git").symlink_to(folder)
        if tag and hides_changes:
            _overrule(tag)
        elif hides_changes or _is_plain_build():
            _make_head_match_index(folder)
    if states:
        for id in _kept_blobs() - used:
            (_BLOBS / id[:2] / id[2:]).unlink()
        _POINTER.write_text(f"gitdir: {_OUTERMOST}\n")


def link_into(top: Path) -> None:
    """Give the sources a .git, which many backends look for before they ask git.

    Call this after "before_build", which may make a repository of its own there.
    """
    if _POINTER.exists() and not os.path.lexists(top / ".git"):
        (top / ".git").symlink_to(_OUTERMOST)
    # The pointer would also lead there from the build folder, which is in no checkout.
    remove(_POINTER)


def withdraw() -> None:
    """Leave the backend without a repository. Call this before `link_into`."""
    remove(_POINTER)


def commit_sources(top: Path) -> None:
    """Make HEAD hold the tracked files as they are now, because `meson dist` archives HEAD."""
    folder = top / ".git"
    if not folder.exists():
        _create(folder, GitState(""), top)
    if not (tracked := parse_index(_git(folder, "ls-files", "-z", "--stage"))):
        _git(folder, "add", "--all", "--force", str(top))
    absent = "".join(f"{e.path}\0" for e in tracked if not os.path.lexists(top / e.path))
    _git(folder, "update-index", "--force-remove", "-z", "--stdin", stdin=absent)
    _git(folder, "add", "--update")
    _make_head_match_index(folder)


def _git(folder: Path, *arguments: str, stdin: str = "", may_fail: bool = False) -> str:
    env = {**os.environ, **_IDENTITY, "GIT_DIR": str(folder)}
    command = ["git", *arguments]
    done = subprocess.run(command, input=os.fsencode(stdin), env=env, capture_output=True)
    if done.returncode and not may_fail:
        why = done.stderr.decode(errors="replace").strip()
        raise StepError(f"could not give the build its git repository\ngit {arguments[0]}: {why}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def _create(folder: Path, state: GitState, tree: Path) -> None:
    is_sha256 = len(state.head or state.index[:80].partition(" ")[2].partition(" ")[0]) == 64
    config = [
        f"[core]\nrepositoryformatversion = {int(is_sha256)}\nbare = false",
        f"worktree = {_quoted(str(tree))}\nabbrev = {state.abbrev}",
        "[extensions]\nobjectformat = sha256" if is_sha256 else "",
        f'[remote "origin"]\nurl = {_quoted(state.origin)}' if state.origin else "",
        # What the build itself writes, such as NAME.egg-info, must not make the version dirty.
        "" if state.has_untracked else "[status]\nshowUntrackedFiles = no",
        # `git submodule update` in a setup.py then leaves them as the checkout has them.
        *(
            f"[submodule {_quoted(name)}]\nactive = true\nupdate = none"
            for name in state.submodules
        ),
    ]
    stores = (_BLOBS, CHECKOUT / checkout.OBJECTS)
    _BLOBS.mkdir(exist_ok=True)
    files = {
        "HEAD": "ref: refs/heads/main\n",
        # Some builds depend on this file, to notice a new commit.
        "logs/HEAD": "",
        "config": "".join(f"{lines}\n" for lines in config),
        "objects/info/alternates": "".join(f"{store}\n" for store in stores if store.exists()),
        **state.files,
    }
    for name in ("refs/tags", "hooks"):
        (folder / name).mkdir(parents=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(os.fsencode(text))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _fill_index(
    folder: Path,
    index: str,
    tree: Path,
    changed: Collection[str],
    hides_changes: bool,
) -> set[str]:
    """Write the index, and the blobs of the unchanged files. Return the ids of those."""
    entries = parse_index(index)
    # The host's git has decided which files are unchanged. It may use filters such as Git LFS, and
    # it sees the files outside the context.
    same = {
        e.path: e._replace(stage="0") for e in entries if hides_changes or e.path not in changed
    }
    listing = format_index([*same.values(), *(e for e in entries if e.path not in same)])
    _git(folder, "update-index", "-z", "--index-info", stdin=listing)
    names = "".join(f"{path}\0" for path in same)
    _git(folder, "update-index", "--assume-unchanged", "-z", "--stdin", stdin=names)

    # `git add -N` puts the empty blob into the index.
    if changed:
        _git(folder, "hash-object", "-w", "--stdin")
    sources: dict[str, list[str]] = {}
    for entry in entries:
        if entry.mode != GITLINK and entry.path not in changed:
            sources.setdefault(entry.id, []).append(entry.path)
    for id in sources.keys() - _kept_blobs():
        # Several files can have one blob, and the build may not get all of them.
        paths = (tree / name for name in sources[id])
        _add_blob(folder, id, next((p for p in paths if p.is_file() or p.is_symlink()), None))
    return set(sources)


def _kept_blobs() -> set[str]:
    return {name.replace("/", "") for name in walk(_BLOBS, ("draft",))}


def _add_blob(folder: Path, id: str, source: Path | None) -> None:
    """Provide the blob of an unchanged file, as `git archive` needs."""
    draft = _BLOBS / "draft"
    with open_entry(source)[1] if source else BytesIO() as content:
        is_same = _write_blob(content, draft, "sha1" if len(id) == 40 else "sha256") == id
    # A file that a filter has changed, or that the build does not get, has another hash. It stands
    # in for the real blob in this build only.
    path = (_BLOBS if is_same else folder / "objects") / id[:2] / id[2:]
    path.parent.mkdir(exist_ok=True)
    shutil.move(draft, path)


def _write_blob(content: IO[bytes], path: Path, algorithm: str) -> str:
    """Write a loose object without compressing it, and return its id."""
    digest, packer = hashlib.new(algorithm), zlib.compressobj(0)
    block = b"blob %d\0" % content.seek(0, os.SEEK_END)
    content.seek(0)
    with path.open("wb") as file:
        while block:
            digest.update(block)
            file.write(packer.compress(block))
            block = content.read(2**20)
        file.write(packer.flush())
    return digest.hexdigest()


def _overrule(tag: str) -> None:
    # Only the tags are in this file.
    remove(_OUTERMOST / "packed-refs")
    _git(_OUTERMOST, "config", "status.showUntrackedFiles", "no")
    _make_head_match_index(_OUTERMOST)
    _git(_OUTERMOST, "tag", "-a", "-m", tag, tag)


def _make_head_match_index(folder: Path) -> None:
    """Replace HEAD's tree, so that the commit keeps its hash. Make a commit if there is none."""
    tree = _git(folder, "write-tree", "--missing-ok")
    old = _git(folder, "rev-parse", "-q", "--verify", "HEAD^{tree}", may_fail=True)
    if not old:
        _git(folder, "update-ref", "HEAD", _git(folder, "commit-tree", "-m", "Sources", tree))
    elif old != tree:
        _git(folder, "replace", "--force", old, tree)
