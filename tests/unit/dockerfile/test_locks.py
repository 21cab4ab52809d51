import pytest

from vbuild.core.dockerfile import check_mounts, inject_locks
from vbuild.core.errors import InputError

CACHE = "--mount=type=cache"


def runs(*fields):
    return "FROM x\n" + "".join(f"RUN {CACHE},{each} a\n" for each in fields)


def assert_locks_at_marks(marked, **options):
    """Each § marks a place that must get a lock, and no other place may change."""
    text = marked.replace("§", "")
    assert inject_locks(text, **options) == marked.replace("§", ",sharing=locked")


@pytest.mark.parametrize(
    "marked",
    [
        f"FROM x\nRUN {CACHE},dst=/a§ \\\n  {CACHE},dst=/b§\\\n  {CACHE},dst=/c§ \\\n  cargo b\n",
        f"\ufeffFROM x\r\n# \udcff\r\nrun {CACHE},target=/é§\\ \r\n\r\n\ta\r\n",
        "FROM x\nRUN --mo\\\nunt=type=ca\\\n# note\nche,target=/a§\\\n\\\n a",
        f"# escape=`\nFROM x\nRUN {CACHE},target=C:\\a\\§`\n a",
        'FROM x\nRUN --mount="type=cache,target=/a b"§ a',
        f"FROM x\nRUN {CACHE},'\"target=/a,sharing=shared\"'§ a",
        f'FROM x\nRUN --network=none {CACHE},target=$HOME/a§ ["a"]',
        f"FROM x\nRUN {CACHE},target=/a§ <<A\nRUN {CACHE},target=/b a\nA\n",
        f"FROM x\nRUN {CACHE},target=/a§ docker run {CACHE},target=/b",
        f"FROM x\nRUN {CACHE},target='/voilà'§ a",
        f"FROM x\nRUN {CACHE},target=/a§",
    ],
)
def test_the_lock_follows_the_last_byte_of_the_flag(marked):
    assert_locks_at_marks(marked)


@pytest.mark.parametrize(
    "line",
    [
        f"RUN {CACHE},target=/a,sharing=shared a",
        f"RUN {CACHE},SHARING=private,target=/a a",
        f"RUN {CACHE},target=/a,sharing=$MODE a",
        "RUN --mount=type=$KIND,target=/a a",
        "RUN --mount=type=bind,target=/cache a",
        f"ONBUILD RUN {CACHE},target=/a a",
        f"RUN {CACHE},target='/a a",
        f"RUN {CACHE},target=/a, a",
        f"RUN {CACHE},target=/a\\\\\\",
        f"RUN {CACHE},target=/voilà a",
        f"RUN {CACHE},target=/a` <<A\nA",
        f"RUN -- {CACHE},target=/a",
        f"# RUN {CACHE},target=/a a",
        f"COPY {CACHE},target=/a a b",
    ],
)
def test_what_is_never_edited(line):
    header = "# escape=`\n" if "`" in line else ""
    text = f"{header}FROM x\n{line}\n"
    assert inject_locks(text) == text


def test_a_lock_never_uncovers_a_heredoc_marker():
    text = f"# escape=`\nFROM x\nRUN {CACHE},target=C:\\ <<A\n"
    assert inject_locks(text) == text


@pytest.mark.parametrize(
    "marked",
    [
        runs("id=a", "id=a,sharing=Shared", "id=b§"),
        runs("target=/a/", "id=/a,sharing=shared"),
        runs("id=a", "id=a,sharing=$MODE"),
        runs("id=a", "id=a,type=$KIND"),
        runs("id=a") + f"ONBUILD RUN {CACHE},id=a a",
        runs("id=a§", "id=a,sharing=locked", "id=a§"),
        runs("id=a§", "id=a,sharing=private"),
    ],
)
def test_an_id_that_may_stay_shared_is_not_locked_elsewhere(marked):
    assert_locks_at_marks(marked)


def test_the_caller_chooses_whole_ids():
    marked = runs("id=a,target=/other§", "id=a,target=/cargo§", "id=b,target=/pip")
    assert_locks_at_marks(marked, wanted=lambda mount: mount.target == "/cargo")


@pytest.mark.parametrize(
    ("one", "other", "message"),
    [
        ("id=a,sharing=locked", "id=a", '"a" is locked on line 2 but shared on line 4'),
        ("id=a.${S},sharing=private", "id=a.${S},sharing=locked", '"a.${S}" is private on line 2'),
        ("id=a,target=/a", "id=a,target=/b", "at /a on line 2 but at /b on line 4"),
        # These sort on either side of /a-b, which is enough for a deadlock.
        ("target=/a", "target=/a/", "at /a on line 2 but at /a/ on line 4"),
    ],
)
def test_check_names_both_lines_and_the_cure(one, other, message):
    with pytest.raises(InputError) as caught:
        check_mounts(runs(one, "id=unrelated", other), "Dockerfile.cpu")
    assert message in caught.value.message
    assert caught.value.where == "Dockerfile.cpu:4"
    assert "its own id=" in caught.value.hint


def test_check_follows_workdir():
    text = runs("target=build") + f"WORKDIR /src\nRUN {CACHE},target=build a"
    with pytest.raises(InputError, match="at /src/build on line 4"):
        check_mounts(text)


@pytest.mark.parametrize(
    "text",
    [
        runs("id=a,target=/a", "id=a,dst=/a,sharing=SHARED"),
        runs("id=a.${S},target=/a,sharing=locked", "id=a.${T},target=/b"),
        runs("id=a,target=/a,sharing=locked", "id=b,target=/a"),
        runs("id=a,target=/a", "type=secret,id=a,target=/b"),
    ],
)
def test_check_accepts(text):
    assert check_mounts(text) is None
