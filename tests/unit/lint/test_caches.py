from pathlib import Path

import pytest

from vbuild.commands.lint.run import lint
from vbuild.core.dockerfile import cache_mounts, inject_locks, parse
from vbuild.core.dockerfile.hazards import needs_lock


def run(*mounts, command="true"):
    return " ".join(["RUN", *(f"--mount=type=cache,{mount}" for mount in mounts), command])


@pytest.fixture
def found(write):
    def found(*lines, **options):
        write("Dockerfile", "\n".join(["FROM base", *lines, ""]))
        result = lint([Path()], **options)
        assert result.errors == []
        return [(finding.rule.value, finding.line) for finding in result.violations]

    return found


def first_mount(*lines):
    return cache_mounts(parse("\n".join(["FROM base", *lines])))[0]


@pytest.mark.parametrize(
    "mount",
    [
        *("target=/root/.cargo/registry", "target=$CARGO_HOME/git/db", "target=target"),
        *("target=/var/cache/apt", "target=/var/lib/apt/lists/", "target=/var/cache/dnf"),
        *("target=/root/.cache/sccache", "target=/ccache/sccache", "target=/src/build"),
        *("target=/root/.cache", "target=/root/.cache/pipenv", "target=/home/uv/.npm"),
        *("id=pip,target=/var/cache/apt", "id=uv-build,target=/x", "target=/go/src/app/build"),
    ],
)
def test_unsafe_and_unknown_caches_need_a_lock(mount):
    assert needs_lock(first_mount(run(mount)))


@pytest.mark.parametrize(
    "mount",
    [
        *("target=/root/.ccache", "target=/root/.cache/uv/", "target=/opt/uv/cache"),
        *("target=/root/.cache/pip", "target=/go/pkg/mod", "target=/root/.cache/go-build"),
        *("target=${CCACHE_DIR}", "target=$UV_CACHE_DIR", "target=$GOMODCACHE"),
        *("id=ccache-amd64,target=/cache", "id=go-build-arm64,target=/cache"),
    ],
)
def test_caches_that_lock_themselves_need_none(mount):
    assert not needs_lock(first_mount(run(mount)))


def test_an_env_says_whose_a_cache_is():
    child = ("FROM base AS a", 'ENV CCACHE_DIR="/cache/"', "FROM a", run("target=/cache"))
    assert not needs_lock(first_mount(*child))
    assert needs_lock(first_mount("ENV SCCACHE_DIR=/ccache", run("target=/ccache")))


def test_lock_all_takes_in_the_caches_that_lock_themselves(found):
    assert found(run("target=/root/.cache/uv")) == []
    assert found(run("target=/root/.cache/uv"), lock_all=True) == [("VB101", 2)]


@pytest.mark.parametrize("mode", ["shared", "private", "locked", "$MODE"])
def test_a_written_mode_is_kept(found, mode):
    assert found(run(f"target=/var/cache/apt,sharing={mode}"), fix=True, lock_all=True) == []
    assert Path("Dockerfile").read_text().count("sharing") == 1


def test_one_unsafe_use_locks_every_use_of_the_id(found):
    lines = (run("id=x,target=/root/.cache/pip"), run("id=x,target=/build"))
    assert found(*lines) == [("VB101", 2), ("VB101", 3)]
    assert found(*lines, fix=True) == []


def test_an_id_that_is_shared_on_purpose_is_reported_but_not_fixed(found):
    lines = (run("target=/build,sharing=shared"), run("target=/build"))
    assert found(*lines, fix=True) == [("VB101", 3)]
    assert "line 2 keeps it shared" in lint([Path()]).violations[0].hint


def test_a_flag_that_cannot_be_edited_is_reported_but_not_fixed(found):
    assert found("RUN --mount=type=$KIND,target=/build true", fix=True) == [("VB101", 2)]


def test_two_modes_are_reported_at_the_use_without_one(found):
    lines = (run("target=/root/.cache/uv"), run("target=/root/.cache/uv,sharing=locked"))
    assert found(*lines) == [("VB102", 2)]


def test_another_owner_is_another_cache(found):
    assert found(run("target=/a,sharing=locked"), run("target=/a,uid=7,sharing=shared")) == []


def test_only_a_written_id_is_followed_across_files(found, write):
    other = run("id=x,target=/a,sharing=shared", "target=/b,sharing=shared")
    write("Dockerfile.other", f"FROM base\n\n{other}\n")
    assert found(run("id=x,target=/a,sharing=locked", "target=/b,sharing=locked")) == [("VB102", 3)]


def pair(first, second, mode=",sharing=locked"):
    return run(f"id={first},target=/a{mode}", f"id={second},target=/b{mode}")


def test_swapped_paths_can_deadlock(found):
    assert found(pair("x", "y"), pair("y", "x"), pair("x", "z")) == [("VB103", 2), ("VB103", 3)]


def test_a_ring_through_two_files_can_deadlock(found, write):
    write("other/Dockerfile", f"FROM base\n{pair('z', 'x')}\n")
    assert found(pair("x", "y"), pair("y", "z")) == [("VB103", 2), ("VB103", 3), ("VB103", 2)]


def test_the_order_of_the_flags_does_not_matter(found):
    mounts = ("id=x,target=/a,sharing=locked", "id=y,target=/b,sharing=locked")
    assert found(run(*mounts), run(*reversed(mounts))) == []


def test_shared_mounts_never_wait(found):
    assert found(pair("x", "y", ",sharing=shared"), pair("y", "x", ",sharing=shared")) == []


def test_fix_never_makes_a_deadlock():
    text = "\n".join(["FROM base", pair("x", "y", ""), pair("y", "x", ""), run("target=/c")])
    fixed = text.replace("target=/c", "target=/c,sharing=locked")
    assert inject_locks(text, wanted=needs_lock) == fixed


@pytest.mark.parametrize(
    ("target", "command", "emptied"),
    [
        ("/var/cache/dnf", "dnf install -y gcc && dnf -q clean all", True),
        ("/var/cache/yum", "<<EOF\nset -e\nyum clean all\nEOF", True),
        ("/var/cache/apt/archives", "A=1 sudo apt-get clean", True),
        ("/var/lib/apt", "rm -rf /tmp/x /var/lib/apt/lists/*", True),
        ("/root/.cache/pip", '["python3", "-m", "pip", "cache", "purge"]', True),
        ("/root/.cache/uv", "rm -fr ~/.cache", True),
        ("/root/.cache/uv", "uv cache clean", True),
        ("/root/.ccache", "ccache -C", True),
        ("/root/.ccache", "ccache -z && ccache --cleanup", False),
        ("/root/.cache/uv", "uv cache clean numpy", False),
        ("/root/.cache/uv", "dnf clean all", False),
        ("/var/cache/apt", "rm -rf /var/lib/apt/lists/*", False),
        ("/var/cache/dnf", "echo 'never dnf clean all' # dnf clean all", False),
        ("/var/cache/dnf", "cat <<EOF >/clean.sh\ndnf clean all\nEOF", False),
        ("/build", "rm -rf /build/tmp /build-old", False),
        ("build", "cd vendor && rm -rf build", False),
    ],
)
def test_a_run_that_empties_its_mount(found, target, command, emptied):
    line = run(f"target={target},sharing=locked", command=command)
    assert found(line) == [("VB104", 2)] * emptied


@pytest.mark.parametrize(
    "comment", ["# vbuild: ignore", "#vbuild:ignore[vb101]", "# vbuild: ignore[VB104, VB101] why"]
)
def test_an_ignore_covers_only_the_next_instruction(found, comment):
    assert found(comment, "# more", run("target=/a"), run("target=/b")) == [("VB101", 5)]


def test_an_ignore_may_stand_within_an_instruction_or_cover_the_file(found):
    assert found("RUN \\", "# vbuild: ignore[VB101]", "--mount=type=cache,target=/a true") == []
    assert found(run("target=/a"), "USER x", "# vbuild: ignore-file[VB101]") == []


def test_an_ignore_for_another_rule_hides_nothing(found):
    assert found("# vbuild: ignore[VB104, VB999]", run("target=/a")) == [("VB101", 3)]
    assert lint([Path()]).warnings == ["Dockerfile:2: there is no rule 'VB999' to ignore"]


def test_fix_leaves_an_ignored_id_alone(found):
    assert found("# vbuild: ignore", run("target=/a"), run("target=/a"), fix=True) == [("VB101", 4)]
    assert "sharing" not in Path("Dockerfile").read_text()
