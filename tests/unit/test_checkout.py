"""The build's git gives the checkout's answers, and its sources have the checkout's order."""

import os
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from tests.support.projects import Project
from vbuild.common.protocol.checkout import Checkout
from vbuild.common.protocol.files import PACKS, remove
from vbuild.container import sources
from vbuild.container.compile import downloads, repositories
from vbuild.container.compile.workspace import Workspace
from vbuild.core.project import checkout as host
from vbuild.core.project.context import read_context
from vbuild.core.project.source_archives import write_packs

QUESTIONS = """
git rev-parse HEAD --abbrev-ref HEAD --show-prefix --is-shallow-repository --is-inside-work-tree
git describe --tags --long --dirty --always
git tag --sort=-v:refname; git tag --merged; git rev-list --count HEAD
git log --format='%H %ct %s' -- csrc/value.h
git ls-files --recurse-submodules -- . ':(exclude,attr:export-ignore)'
git archive HEAD | tar -t; git archive HEAD | tar -xO | cksum
git status --short -- . | sed 's/^AM/ A/'; git diff --quiet; echo $?; git diff HEAD -- csrc
git log --simplify-by-decoration --format=%D --decorate-refs=refs/tags
git submodule --quiet foreach git describe --always
"""


@pytest.fixture
def builder(tmp_path, monkeypatch):
    """Does what the host and the compile step do, in a folder that stands for a container."""
    root = tmp_path / "builder"
    places = {
        "CHECKOUT": root / "checkout",
        "GIT_FOLDERS": root / "git",
        "_OUTERMOST": root / "git/0",
        "_BLOBS": root / "build/git-blobs",
        "_POINTER": root / "build/.git",
    }
    for name, path in places.items():
        monkeypatch.setattr(repositories, name, path)
    monkeypatch.setattr(downloads, "OFFERS", root / "build/downloads/offers")

    def send(folder, tag=None):
        for name in ("checkout", "git", "sent"):
            remove(root / name)
        for name in ("packs", "objects", "build", f"sent/{PACKS}"):
            (root / name).mkdir(parents=True, exist_ok=True)
        context = read_context(folder)
        write_packs(context, root / "packs", root / "sent" / PACKS, pytest.fail)
        host.write_checkout(context, (), root / "objects", root / "checkout")
        found = repositories.read_checkout()
        workspace = Workspace(root / "build", found)
        changes = workspace.reset(sources.Sources(root / "sent"))
        repositories.install(found, workspace.top, tag)
        repositories.link_into(workspace.top)
        return SimpleNamespace(
            tree=workspace.tree, state=workspace.state, changes=changes, root=root
        )

    return send


def ask(folder, script):
    done = subprocess.run(["sh", "-c", script], cwd=folder, capture_output=True, text=True)
    return done.stdout + done.stderr


def with_edits(project, _):
    project.set_value(3).write({"mod/.env": "KEY=1", "csrc/new.c": ""})
    project.git("add", "csrc/new.c")
    project.write({"csrc/intended.c": "int later;"}).git("add", "-N", "csrc/intended.c")
    (project / "README.md").unlink()


def with_submodule(project, tmp_path):
    library = Project(tmp_path / "library").write({"a.h": ""}).commit()
    library.git("tag", "-am", "A release", "v7")
    project.git("submodule", "add", library.root, "third party/library")
    project.commit().write({"third party/library/.env": "KEY=1"})


def with_crlf(project, _):
    project.write({".gitattributes": "*.c text eol=crlf\n"}).commit()
    (project / "csrc/extra.c").unlink()
    project.git("checkout", ".")


def behind_a_newer_tag(project, _):
    project.set_value(9).commit().git("tag", "-am", "A release", "v9.0")
    project.git("checkout", "--detach", "HEAD~")


def in_a_worktree(project, tmp_path):
    project.git("worktree", "add", tmp_path / "tree")
    return tmp_path / "tree"


def in_a_shallow_clone(project, tmp_path):
    project.git("clone", "--depth=1", project.root.as_uri(), tmp_path / "clone")
    return tmp_path / "clone"


def in_a_subfolder(project, _):
    project.write({".gitattributes": "*.key export-ignore\n", "mod/a.key": ""})
    project.write({"mod/LICENSE": "The same text.", "setup.cfg": "The same text."}).commit()
    project.write({"README.md": "An edit outside the context.\n"})
    return project / "mod"


@pytest.mark.parametrize(
    "prepare",
    [
        lambda *_: None,
        with_edits,
        with_submodule,
        with_crlf,
        behind_a_newer_tag,
        in_a_worktree,
        in_a_shallow_clone,
        in_a_subfolder,
    ],
)
def test_git_answers_as_it_does_in_the_checkout(prepare, project, builder, tmp_path):
    project.write({".gitattributes": "setup.py export-ignore\n"}).commit().git("tag", "v2.5")
    folder = prepare(project.set_value(2).commit(), tmp_path) or project.root
    wanted = ask(folder, QUESTIONS)
    assert "fatal" not in wanted and ask(builder(folder).tree, QUESTIONS) == wanted


def test_a_repository_with_sha_256_names(project, builder):
    project.git("init", "--object-format=sha256")
    assert ask(builder(project.commit().root).tree, QUESTIONS) == ask(project.root, QUESTIONS)


def test_a_setup_py_may_update_the_submodules_without_a_network(project, builder, tmp_path):
    with_submodule(project.commit(), tmp_path)
    remove(tmp_path / "library")
    script = "git submodule -q update --init 2>/dev/null; echo $?; ls third*/library"
    assert ask(builder(project.root).tree, script).split() == ["0", "a.h", "versions.json"]


def test_neither_logins_nor_old_contents_are_sent(project, builder):
    project.write({"old.txt": "an old password"}).commit().git("rm", "-q", "old.txt")
    project.commit().git("remote", "add", "origin", "https://me:hunter22@example.com/mod.git")
    said = ask(builder(project.root).tree, "git config --list; git show HEAD~:old.txt")
    assert "hunter22" not in said and "an old password" not in said and "bad object" in said
    assert "remote.origin.url=https://example.com/mod\n" in said


def test_a_clone_may_lack_the_old_content_of_a_changed_file(project, builder):
    old = project.commit().git("rev-parse", "HEAD:csrc/value.h").strip()
    (project / ".git/objects" / old[:2] / old[2:]).unlink()
    project.write({"csrc/value.h": "#define VALUE 77\n"})
    assert "csrc/value.h" in ask(builder(project.root).tree, "git status --short")


def test_what_the_build_writes_does_not_make_a_clean_checkout_dirty(project, builder):
    assert ask(builder(project.commit().root).tree, "touch new; git status --short") == ""


def test_a_conflict_is_no_obstacle_to_a_given_version(project, builder):
    project.commit().git("branch", "other")
    project.set_value(2).commit().git("checkout", "other")
    with pytest.raises(subprocess.CalledProcessError):
        project.set_value(3).commit().git("merge", "main")
    assert ask(builder(project.root).tree, "git status --short") == "UU csrc/value.h\n"
    assert ask(builder(project.root, "v3.0").tree, "git describe --dirty") == "v3.0\n"


def test_a_plain_docker_build_lists_the_files_of_the_index(project, builder, monkeypatch, tmp_path):
    monkeypatch.setattr(repositories, "SOURCE", project.commit().write({".env": "KEY=1"}).root)
    shutil.copytree(project.root, top := tmp_path / "builder/build/src", ignore=lambda *_: [".git"])
    repositories.install(repositories.read_checkout(), top, None)
    script = "git ls-files; git archive HEAD | tar -t"
    assert ask(top, script) == ask(project.root, script)


@pytest.mark.parametrize("in_git", [False, True])
def test_a_given_version_replaces_the_tags_and_the_changes(in_git, project, builder):
    if in_git:
        project.commit().git("tag", "v9")
        with_edits(project, None)
    script = "git describe --dirty; git tag; git status --short"
    assert ask(builder(project.root, "v3.0").tree, script) == "v3.0\nv3.0\n"


def test_meson_archives_the_tracked_files_as_they_are_now(project, builder):
    with_edits(project.commit(), None)
    sent = builder(project.root)
    repositories.commit_sources(sent.tree)
    listed = ask(sent.tree, "git archive HEAD | tar -t; git show HEAD:csrc/value.h")
    assert "csrc/new.c" in listed and "VALUE 3" in listed
    assert ".env" not in listed and "README.md" not in listed


def test_every_clone_sends_the_same_bytes_and_a_commit_adds_a_small_pack(project, tmp_path):
    project.commit()
    commit = "commit refs/heads/main\ncommitter t <t@example.com> {} +0000\ndata 0\n".format
    history = f"reset refs/heads/main\n{''.join(map(commit, range(1500)))}"
    subprocess.run(["git", "fast-import", "--force", "--quiet"], input=history.encode(), check=True)
    project.commit().git("clone", "--no-local", ".", tmp_path / "clone")

    def sent(root):
        store, folder = (tmp_path / os.urandom(4).hex() for _ in range(2))
        store.mkdir()
        host.write_checkout(read_context(root), (), store, folder)
        return {path.name: path.read_bytes() for path in folder.rglob("*.*")}

    first = sent(project.root)
    assert sent(tmp_path / "clone") == first
    # One commit in 256 is a new place to cut the history.
    while project.commit().git("rev-parse", "HEAD").startswith("00"):
        project.git("reset", "HEAD~")
        project.write({"more": os.urandom(4).hex()})
    assert len({name for name in sent(project.root) if name.endswith(".pack")} & first.keys()) == 1


def set_times(project, **seconds):
    for name, time in seconds.items():
        os.utime(project / name.replace("_", "."), (time, time))


def times(sent, *names):
    return [int((sent.tree / name).stat().st_mtime) - 1577836800 for name in names]


def test_unchanged_files_share_a_time_and_the_others_follow_in_their_order(project, builder):
    project.write(dict.fromkeys(("a.in", "a.py", "b.in", "c.pyx"), "")).commit()
    project.write(dict.fromkeys(("b.in", "new.in", "tie.in", "c.c"), "changed"))
    set_times(project, a_in=900, a_py=100, b_in=300, new_in=200, tie_in=300, c_c=400, c_pyx=350)
    sent = builder(project.root)
    assert times(sent, "a.in", "a.py", "new.in", "b.in", "tie.in") == [0, 0, 1, 2, 2]
    assert times(sent, "c.c", "c.pyx") == [-1, 0], "c.c was generated before the last commit"


def test_outside_git_every_file_keeps_its_place(project, builder):
    set_times(project.write({"a.in": "", "a.py": ""}), a_py=100, a_in=200)
    sent = builder(project.root)
    assert times(sent, "a.py", "a.in") == [1, 2]
    assert Checkout.load(sent.root / "checkout").lacks_tags


def test_a_build_starts_from_the_sources_alone(project, builder):
    def contents(top):
        found = {path: path.lstat() for path in top.rglob("*") if path.name != ".git"}
        return {
            path: (status.st_mode, status.st_mtime, path.is_file() and path.read_bytes())
            for path, status in found.items()
        }

    tree = builder(project.root).tree
    first = contents(tree)
    damage = """
        cp -p csrc/value.h old; sed s/1/2/ old >csrc/value.h; touch -r old csrc/value.h
        mv mod moved; ln -s moved mod; mkdir -p build/empty ../beside; mkfifo pipe
        chmod 700 csrc; rm README.md; ln setup.py hard"""
    assert not ask(tree, damage)
    sent = builder(project.root)
    assert contents(tree) == first and not (tree / "../beside").exists()
    assert sent.changes == sources.Changes()


def test_the_variables_that_the_sources_name_are_known_after_each_edit(project, builder):
    project.write({"a.sh": "x" * (2**20 - 4) + "$VBUILD_COMMIT", "b.py": "VBUILD_VERSION"})
    assert builder(project.root).state.variables == {
        "a.sh": ["VBUILD_COMMIT"],
        "b.py": ["VBUILD_VERSION"],
    }
    (project / "a.sh").unlink()
    assert builder(project.root).state.variables == {"b.py": ["VBUILD_VERSION"]}
    assert not builder(project.write({"b.py": ""}).root).state.variables
