import io
import os
import subprocess
import sys

import pytest
from rich.console import Console

from tests.support.running import VBUILD
from vbuild import __version__, cli
from vbuild.commands.pin.images import with_digests
from vbuild.core.project.git import web_address
from vbuild.core.report.live import LiveDisplay
from vbuild.core.report.results import TargetResult
from vbuild.core.report.rows import Row


@pytest.mark.parametrize("command", ["", *cli.COMMANDS, "cache list", "cache prune"])
def test_every_help_has_an_example(command, vbuild):
    assert f"vbuild {command}" in vbuild(*command.split(), "--help").out.partition("Example")[2]


def test_version(vbuild):
    assert vbuild("--version").out == f"vbuild {__version__}\n"


def test_help_imports_none_of_the_work():
    listing = subprocess.run(
        [sys.executable, "-Ximporttime", *VBUILD[1:], "--help"], capture_output=True
    )
    assert b"click" in listing.stderr
    assert not [name for name in (b"pydantic", b"jinja2", b" rich") if name in listing.stderr]


@pytest.mark.parametrize(
    ("words", "expected"),
    [("build cp", "plain,cpu-cp312-x86_64\n"), ("list --cuda 1", "plain,12.9\n")],
)
def test_completion(words, expected, project, vbuild, monkeypatch):
    monkeypatch.setenv("_VBUILD_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"vbuild {words}")
    monkeypatch.setenv("COMP_CWORD", str(len(words.split())))
    assert vbuild().out == expected


def test_a_closed_pipe_is_quiet(project):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*VBUILD, "list"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--build-arg VBUILD_VERSON=1", 'Did you mean "VBUILD_VERSION"'),
        ("--build-arg PYTHON_VERSION=3.9", "Choose it with --python"),
        ("--secret id=token,env=NOT_SET", "NOT_SET is not set"),
        ("--secret id=token,src=nowhere", "nowhere: cannot be read"),
        ("--cache-to type=gha", "neither a registry nor a folder"),
        ("--out-dir setup.py/dist", "not a folder that you can write to"),
        ("--push", "--push needs a repository"),
        ("--all -t mod:1", "would both be the image mod:1"),
        ("-t Mod", "cannot name an image"),
        ("--index-url me:secret@example.com", "is not a URL"),
        ("--index-url https://me:a/secret@example.com", "%2F"),
        ("--join . --dry-run", "cannot be used with '--dry-run'"),
        ("--join . --cpu", "cannot be used with '--cpu'"),
        ("--out-dir mod", "holds __init__.py, which the build would not see"),
        ("--build-arg TORCH_CUDA_ARCH_LIST=fast", "--build-arg TORCH_CUDA_ARCH_LIST"),
        ("--build-arg TORCH_CUDA_ARCH_LIST=3.5", "cannot compile for 3.5"),
        ("-f setup.py --wheel-dir / --require-clean", "not a commit of a git checkout"),
        ("--require-clean", "not a commit of a git checkout"),
        ("-f setup.py", "setup.py:1"),
    ],
)
def test_bad_usage_is_refused_before_docker_is_asked(flags, message, project, vbuild, monkeypatch):
    monkeypatch.setenv("PATH", str(project.root))
    error = vbuild("build", *flags.split(), code=2).err
    assert message in error and "secret@" not in error


def test_a_time_in_milliseconds_is_refused_before_the_compile(project, vbuild, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000000")
    assert "is not a time" in vbuild("build", "--dry-run", code=2).err


def test_an_attestation_asks_for_an_image(project, vbuild):
    out = vbuild("build", "--dry-run", "--sbom=true", "cpu").out
    assert "--target=runtime" in out and "--sbom=true" in out


def test_a_dry_run_writes_nothing_and_never_passes_no_cache(project, vbuild):
    before = set(project.root.rglob("*"))
    out = vbuild("build", "--dry-run", "--no-cache", "--build-arg=MAX_JOBS=3").out
    assert "VBUILD_NONCE=" in out and "--no-cache" not in out and "MAX_JOBS" not in out
    (target,) = vbuild("build", "--dry-run", "--json").json["targets"]
    assert target["status"] == "skipped" and set(project.root.rglob("*")) == before


@pytest.mark.parametrize("width", [30, 160])
def test_the_live_rows_fit_the_terminal(width):
    rows = [
        Row(TargetResult("cu129-cp312-x86_64", started=1.0), "build", "37/120"),
        Row(TargetResult("cpu")),
    ]
    rows.append(Row(TargetResult("cu130", started=1.0), waiting="a place, held by process 7"))
    console = Console(file=io.StringIO(), width=width)
    console.print(LiveDisplay(rows)._render())
    lines = console.file.getvalue().splitlines()
    assert max(map(len, lines)) <= width and "cu129-cp312-x86_64" in lines[0]
    assert width < 80 or ("build 37/120" in lines[0] and "held by process 7" in lines[2])


def test_small_rules():
    assert web_address("git@example.com:us/mod.git") == "https://example.com/us/mod"
    assert web_address("/home/me/mod") == ""
    assert with_digests('{"a": [1] }', {"b": "c"}) == '{"a": [1], "digests": {"b": "c"} }'


def test_a_flag_is_held_against_the_selected_variants_only(project, vbuild):
    project.configure(cuda={"12.9": {}, "13.0": {}})
    command = ["build", "--dry-run", "--build-arg=TORCH_CUDA_ARCH_LIST=7.0"]
    assert "TORCH_CUDA_ARCH_LIST=7.0 " in vbuild(*command, "--cuda=12.9").out
    error = vbuild(*command, "--all", code=2).err
    assert "the command line, for the variant cu130: nvcc 13.0 cannot compile for 7.0" in error
    project.configure(cuda={"12.9": {}, "13.0": {"gpu_archs": ["5.0"]}})
    assert "versions.json:1" in vbuild(*command, "--cuda=12.9", code=2).err


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_has_a_script_for_completion(shell, vbuild, monkeypatch):
    monkeypatch.setenv("_VBUILD_COMPLETE", f"{shell}_source")
    assert f"_VBUILD_COMPLETE={shell}_complete" in vbuild().out


@pytest.mark.parametrize("name", ["JOBS", "MAX_BUILDS", "LOCK_TIMEOUT", "PROGRESS"])
def test_an_option_for_the_machine_is_read_from_the_environment(name, project, vbuild, monkeypatch):
    monkeypatch.setenv(f"VBUILD_{name}", "wrong")
    assert f"--{name.lower().replace('_', '-')}" in vbuild("build", "--dry-run", code=2).err


def test_debug_shows_a_traceback(tmp_path):
    done = subprocess.run([*VBUILD, "--debug", "list"], cwd=tmp_path, capture_output=True)
    assert done.returncode and b"Traceback" in done.stderr


@pytest.mark.parametrize(("no_color", "has_color"), [("", True), ("1", False)])
def test_no_color_is_honoured_on_a_terminal(no_color, has_color, tmp_path):
    screen, terminal = os.openpty()
    env = {**os.environ, "NO_COLOR": no_color}
    subprocess.run([*VBUILD, "list"], cwd=tmp_path, stderr=terminal, env=env)
    said = os.read(screen, 2**16)
    os.close(screen)
    os.close(terminal)
    assert b"error" in said and (b"\x1b[" in said) == has_color
