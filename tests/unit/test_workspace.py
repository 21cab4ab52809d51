"""When a build folder may be kept. tests/real/test_rebuilds.py holds that against real tools."""

import pytest

from vbuild.container.compile import cargo
from vbuild.container.compile.workspace import Workspace
from vbuild.container.sources import Sources

FILES = ("kernel.cu", "value.h", "mod/__init__.py", "README.md", "CMakeLists.txt")
CRATE = '[package]\nname = "{}"\n'


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.fixture
def rebuild(tmp_path, monkeypatch):
    """After a build that wrote `made`, and an edit: the next workspace, and its changes."""
    monkeypatch.setattr(cargo, "BUILD", tmp_path / "root/cargo")

    def run(edited, made=(), more=None):
        write(tmp_path / "source", {**dict.fromkeys(FILES, ""), **(more or {})})
        first = Workspace(tmp_path / "root")
        first.sync(Sources(tmp_path / "source"))
        first.clean()
        write(tmp_path / "root", dict.fromkeys(made, "made"))
        first.state.shipped = ["mod/__init__.py"]
        first.save()
        write(tmp_path / "source", {edited: "edited"})
        second = Workspace(tmp_path / "root")
        return second, second.sync(Sources(tmp_path / "source"))

    return run


@pytest.mark.parametrize(
    ("edited", "made", "kept"),
    [
        ("value.h", "work/kernel.o", True),
        ("mod/__init__.py", "src/mod/_version.py", True),
        ("README.md", "work/made.cu", True),
        ("CMakeLists.txt", "work/kernel.o", False),
        ("new.h", "work/kernel.o", False),
        ("value.h", "work/made.cu", False),
        ("kernel.cu", "src/made.h", False),
        ("mod/__init__.py", "work/kernel.cubin", False),
        ("mod/__init__.py", "work/stubs.pyi", False),
        ("README.md", "src/value.h", False),
    ],
)
def test_a_folder_is_kept_only_after_an_edit_that_its_tool_follows(edited, made, kept, rebuild):
    workspace, changes = rebuild(edited, [made])
    assert workspace.can_reuse_build_dir(changes) == kept


def test_a_source_that_embeds_another_file_keeps_no_folder(rebuild):
    workspace, changes = rebuild("kernel.cu", more={"embeds.S": '.incbin "kernel.cu"'})
    assert not workspace.can_reuse_build_dir(changes)


def test_a_script_that_reads_the_commit_is_known(rebuild):
    more = {"build.rs": 'env::var("VBUILD_COMMIT")', "Dockerfile": "ARG VBUILD_DIRTY"}
    assert rebuild("README.md", more=more)[0].marks() == {"VBUILD_COMMIT"}


@pytest.mark.parametrize(
    ("edited", "made", "rerun"),
    [
        ("lib.rs", "src/build/lib/mod/__init__.py", False),
        ("README.md", "cargo/release/build/own-0123456789abcdef/out/made.ptx", False),
        ("lib.rs", "cargo/release/build/own-0123456789abcdef/out/made.ptx", True),
        ("README.md", "src/mod/made.json", True),
        ("kernel.cu", "work/none", True),
    ],
)
def test_only_the_projects_own_build_scripts_start_again(edited, made, rerun, rebuild):
    crates = {
        "lib.rs": "",
        "Cargo.toml": CRATE.format("own"),
        "vendor/cc/Cargo.toml": CRATE.format("cc"),
        "vendor/cc/.cargo-checksum.json": "",
    }
    outputs = [f"release/build/{name}-0123456789abcdef/output" for name in ("own", "cc")]
    workspace, changes = rebuild(edited, [made, *(f"cargo/{name}" for name in outputs)], crates)
    workspace.rerun_cargo_scripts(changes)
    assert [(cargo.BUILD / name).exists() for name in outputs] == [not rerun, True]
