import json
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from vbuild.cli import cli

ROOT = Path(__file__).parents[3]
UNLOCKED = "FROM base\nRUN --mount=type=cache,target=/build true\n"
# @ marks where a lock belongs.
CARGO = """\
FROM rust AS build\t
# déjà vu
RUN --mount=type=cache,target=/root/.cargo/registry@ \\
    --mount=type=cache,target=/root/.cargo/git@\\
    --mount=type=cache,target=/root/.cache/uv \\
    # the outputs
\t--mount=type=cache,\\
target=/src/target@ \\
    cargo build --release"""
BEFORE, AFTER = CARGO.replace("@", ""), CARGO.replace("@", ",sharing=locked")


def git(*arguments, **options):
    subprocess.run(["git", *arguments], check=True, capture_output=True, **options)


def files_with_findings(vbuild, *arguments):
    return [f["file"] for f in json.loads(vbuild("lint", "--json", *arguments).stdout)["findings"]]


def test_three_cargo_mounts_over_continued_lines_get_exactly_three_edits(vbuild, write):
    path = write("Dockerfile", BEFORE)
    result = vbuild("lint", "--fix")
    assert (result.exit_code, result.stdout) == (0, "")
    assert "Locked 3 mounts in Dockerfile." in result.stderr
    assert path.read_bytes() == AFTER.encode()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("latin-1"),
    ],
    ids=["crlf", "bom", "latin-1"],
)
def test_fix_changes_no_other_byte(vbuild, write, save):
    path = write("Dockerfile", save(BEFORE))
    path.chmod(0o750)
    findings = json.loads(vbuild("lint", "--json").stdout)["findings"]
    assert [finding["line"] for finding in findings] == [3, 4, 7]
    assert vbuild("lint", "--fix").exit_code == 0
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (save(AFTER), 0o750)
    assert list(path.parent.iterdir()) == [path]


def test_lines_that_end_in_cr_alone_are_not_passed_as_clean(vbuild, write):
    write("Dockerfile", BEFORE.replace("\n", "\r").encode())
    result = vbuild("lint")
    assert result.exit_code == 2
    assert "Dockerfile:1: its lines end in CR alone" in result.stderr


def test_fix_keeps_a_named_link_and_does_not_follow_a_found_one(vbuild, write):
    real = write("outside/recipe", UNLOCKED)
    link = write("project/x", "").with_name("Dockerfile")
    link.symlink_to(real)
    vbuild("lint", "--fix", "project")
    assert real.read_text() == UNLOCKED
    vbuild("lint", "--fix", "project/Dockerfile")
    assert link.is_symlink()
    assert "locked" in real.read_text()


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_diff_writes_nothing_and_prints_a_patch(vbuild, write, end):
    def saved(text):
        return (text + "\nUSER x" * 9 + "\n" + text).replace("\n", end).encode()

    path = write("Dockerfile", saved(BEFORE))
    result = vbuild("lint", "--fix", "--diff")
    assert (result.exit_code, path.read_bytes()) == (1, saved(BEFORE))
    git("apply", input=result.stdout_bytes)
    assert path.read_bytes() == saved(AFTER)


def test_a_finding_has_its_place_code_reason_and_cure(vbuild, write):
    write("Dockerfile", UNLOCKED)
    result = vbuild("lint")
    assert result.exit_code == 1
    assert result.stdout.startswith("Dockerfile:2: VB101 the build folder at /build is not locked")
    assert "--fix" in result.stdout.splitlines()[1]
    assert result.stderr == "1 finding in 1 file. --fix cures 1.\n"


def test_json_is_one_object(vbuild, write):
    write("Dockerfile", UNLOCKED)
    found = json.loads(vbuild("lint", "--json", "--diff").stdout)
    assert (found["format"], found["findings"][0]["code"], found["fixed"]) == (1, "VB101", [])
    assert found["diff"].startswith("--- a/Dockerfile")
    (finding,) = found["findings"]
    assert (found["files"], found["errors"]) == (1, [])
    assert (finding["rule"], finding["fixable"]) == ("unlocked-cache", True)
    assert "sharing=locked" in finding["hint"]
    (error,) = json.loads(vbuild("lint", "--json", "missing").stdout)["errors"]
    assert error.keys() == {"where", "message", "hint"} and error["where"] == "missing"
    found = json.loads(vbuild("lint", "--json", "--fix").stdout)
    assert (found["findings"], found["fixed"]) == ([], [{"file": "Dockerfile", "locks": 1}])


def test_bad_files_do_not_hide_the_findings_in_others(vbuild, write):
    write("a/Dockerfile", "FROM base\nRUN <<EOF\n")
    write("b/Dockerfile", UNLOCKED)
    write("c/Dockerfile", b"#" * (4 * 2**20 + 1))
    write("d/Dockerfile", UNLOCKED.encode("utf-16")[:-1])
    result = vbuild("lint", ".", "missing")
    assert result.exit_code == 2
    assert result.stdout.startswith("b/Dockerfile:2: VB101")
    for error in (
        "a/Dockerfile:2: the heredoc",
        "limit of 4 MiB",
        "UTF-16",
        "missing: there is no",
    ):
        assert error in result.stderr


def test_a_dockerfile_that_is_ignored_whole_need_not_parse(vbuild, write):
    write("Dockerfile", "# vbuild: ignore-file\n{% for x in y %}\n")
    assert vbuild("lint").exit_code == 0


def test_oversized_yaml_is_refused_only_when_named(vbuild, write):
    write("versions.json", '{"format": 1, "python": ["3.12"], "cpu": {}}')
    write("data.yaml", b"#" * (4 * 2**20 + 1))
    assert vbuild("lint").exit_code == 0
    assert "limit of 4 MiB" in vbuild("lint", "data.yaml").stderr


def test_time_grows_in_line_with_the_dockerfile(vbuild, write):
    def seconds(lines):
        run = "RUN --mount=type=cache,target=/{0} \\\n" + "make \\\n" * 37 + "all\n"
        stages = (("FROM s{0} AS s{1}\n" + run).format(n, n + 1) for n in range(lines // 40))
        write("Dockerfile", "".join(stages))
        start = time.process_time()
        assert vbuild("lint").exit_code == 1
        return time.process_time() - start

    assert seconds(1_200) * 30 > seconds(12_000)


def test_dockerfiles_are_found_by_name(vbuild, write):
    names = ["Containerfile", "Dockerfile-x", "Dockerfile.cpu", "a/b.dockerfile", "gpu_Dockerfile"]
    for name in (*names, "Dockerfile.j2", "Dockerfile.dockerignore", "dockerfile.py", "recipe"):
        write(name, UNLOCKED)
    assert files_with_findings(vbuild) == names
    assert files_with_findings(vbuild, "recipe", "./recipe") == ["recipe"]


def test_what_git_ignores_is_left_out(vbuild, write):
    for name in ("Dockerfile", "out/Dockerfile", "gone/Dockerfile"):
        write(name, UNLOCKED)
    write(".gitignore", "out/\n")
    git("init")
    git("add", "gone")
    git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},empty-submodule")
    Path("gone/Dockerfile").unlink()
    assert vbuild("lint").stderr == "1 finding in 1 file. --fix cures 1.\n"
    assert files_with_findings(vbuild, "out") == ["out/Dockerfile"]


def test_control_characters_and_stray_bytes_are_printed_as_escapes(vbuild, write):
    write("Dockerfile", b"FROM base\nRUN --mount=type=cache,target=/\x1b[2J\xff true\n")
    assert "/\\x1b[2J\\udcff" in vbuild("lint").stdout


def test_the_rendered_dockerfiles_are_clean(vbuild, write):
    write("pyproject.toml", '[project]\nname = "demo"\nversion = "1"\n')
    write("versions.json", '{"format": 1, "python": ["3.12"], "cuda": {"12.9": {}}, "cpu": {}}')
    assert vbuild("render").exit_code == 0
    assert Path("docker/Dockerfile.cpu").exists()
    result = vbuild("lint", "--lock-all")
    assert (result.exit_code, result.stdout) == (0, "")


def test_the_hooks_run_commands_that_exist():
    hooks = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert [hook["entry"] for hook in hooks] == ["vbuild lint", "vbuild render --check"]
    for _, name, *options in (hook["entry"].split() for hook in hooks):
        assert cli.get_command(None, name).make_context(name, options).args == []


def test_the_manual_has_every_rule():
    from vbuild.commands.lint.rules import Rule

    page = (ROOT / "docs/lint.md").read_text()
    assert [rule for rule in Rule if f"| {rule.value} |" not in page] == []


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_a_dockerfile_in_utf_16_is_refused_as_buildkit_would(encoding, vbuild, write):
    write("Dockerfile", "FROM base\n".encode(encoding))
    result = vbuild("lint")
    assert result.exit_code == 2 and "UTF-16" in result.stderr


def test_a_script_in_utf_16_is_not_passed_in_silence(vbuild, write):
    write("versions.json", '{"format": 1, "python": ["3.12"], "cpu": {}}')
    write("build.sh", "docker build --build-arg BUILD_OS=x .\n".encode("utf-16"))
    assert "build.sh is not checked, because it is not UTF-8" in vbuild("lint").stderr
