"""Source trees as they are, and what `init` makes of them."""

import json
import tarfile

import pytest

from tests.support import projects
from vbuild.build.rendered.staging import stage_named_files
from vbuild.project.context import read_context
from vbuild.project.packs import write_packs
from vbuild.protocol.files import walk


def init(project, vbuild, *flags):
    (project / "versions.json").unlink(missing_ok=True)
    said = vbuild("init", *flags).err
    return json.loads((project / "versions.json").read_text()), said


def test_init_writes_the_toolchain_out_and_overwrites_nothing(project, vbuild):
    assert "exists already" in vbuild("init", code=2).err
    project.replace("pyproject.toml", "version =", "requires-python = '>=3.13'\nversion =")
    manifest, said = init(
        project.write({"tests/k.cu": ""}).replace("setup.py", "setup(", "setup( "), vbuild
    )
    assert manifest["python"] == ["3.13"] and "cuda" not in manifest and manifest["tools"]["uv"]
    assert manifest["test"] == {"import": ["mod", "*"]} and "setuptools.build_meta" in said
    manifest, _ = init(project, vbuild, "--cuda=12.9", "--cpu", "--python=3.14t")
    assert manifest["cuda"]["12.9"]["runtime_image"] == "nvidia/cuda:12.9.1-base-ubuntu24.04"
    assert manifest["python"] == ["3.14t"] and manifest["cpu"]["builder_image"]


def test_init_finds_torch_where_only_setup_py_imports_it(project, vbuild):
    project.write({"csrc/k.cu": "", "setup.py": "from torch.utils import cpp_extension\n"})
    assert init(project, vbuild)[0]["cuda"]["13.0"]["torch"] == "2.14.1"
    assert init(project, vbuild, "--cuda=12.8")[0]["cuda"]["12.8"]["torch"] == "2.11.0"
    project.pyproject(["setuptools", "torch==2.8.0"], "setuptools.build_meta")
    assert init(project, vbuild)[0]["cuda"]["12.9"]["torch"] == "2.8.0"


def test_init_in_a_folder_with_no_package(tmp_path, monkeypatch, vbuild):
    monkeypatch.chdir(tmp_path)
    assert "has no pyproject.toml or setup.py" in vbuild("init", code=2).err
    assert not list(tmp_path.iterdir())


def packed(project, tmp_path):
    store, folder = tmp_path / "store", tmp_path / f"packs{len(list(tmp_path.iterdir()))}"
    store.mkdir(exist_ok=True)
    folder.mkdir()
    write_packs(read_context(project.root, project / "out"), store, folder, pytest.fail)
    found = {}
    for pack in folder.iterdir():
        with tarfile.open(pack) as archive:
            found.update({m.name: m.linkname or archive.extractfile(m).read() for m in archive})
    return found


def test_the_context_is_what_git_tracks_or_does_not_ignore(project, tmp_path):
    project.commit().write({"new.c": "", "dist/a.whl": "", "out/b.whl": "", "é f.h": "x"})
    (project / "README.md").unlink()
    (project / "link").symlink_to("csrc")
    found = packed(project, tmp_path)
    assert {"new.c", "é f.h", "setup.py"} < found.keys() and found["link"] == "csrc"
    assert not [name for name in found if name.startswith((".git/", "dist", "out", "README"))]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_pyproject_from_windows_reaches_the_backend_as_utf_8(encoding, project, vbuild, tmp_path):
    clean, text = vbuild("build", "--dry-run").out, (project / "pyproject.toml").read_text()
    (project / "pyproject.toml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert vbuild("build", "--dry-run").out == clean
    assert packed(project, tmp_path)["pyproject.toml"].decode().replace("\r", "") == text


def test_a_broken_pyproject_names_its_line(project, vbuild):
    project.write({"pyproject.toml": "[project]\nname = 'a'\nname = 'b'\n"})
    assert "pyproject.toml: not valid TOML" in (error := vbuild("render", code=2).err)
    assert "line 3" in error


def test_an_empty_submodule(project, vbuild, tmp_path, monkeypatch):
    library = projects.Project(tmp_path / "library").commit()
    project.commit().git("submodule", "add", library.root, "third_party/library")
    assert "third_party/library/versions.json" in packed(project.commit(), tmp_path)
    project.git("clone", ".", tmp_path / "clone")
    monkeypatch.chdir(tmp_path / "clone")
    assert "git submodule update --init" in vbuild("build", "--dry-run", code=2).err


@pytest.mark.parametrize(
    "table", ["[tool.setuptools_scm]", "[tool.hatch.version]\nsource = 'vcs'"], ids=["scm", "hatch"]
)
def test_the_version_comes_from_git(table, project, vbuild, tmp_path, monkeypatch):
    project.replace("pyproject.toml", "version = '1.0'", f"dynamic = ['version']\n{table}")
    project.commit().git("tag", "v2.5")
    out = vbuild("build", "--dry-run", "--require-clean").out
    assert "VBUILD_VERSION=2.5 " in out and "VBUILD_DIRTY=0" in out
    project.set_value(2)
    assert "VBUILD_VERSION=2.6.dev0" in vbuild("build", "--dry-run").out
    assert "csrc/value.h" in vbuild("build", "--dry-run", "--require-clean", code=2).err
    project.commit().git("clone", "--depth=1", project.root.as_uri(), tmp_path / "shallow")
    monkeypatch.chdir(tmp_path / "shallow")
    assert "git fetch --unshallow" in vbuild("build", "--dry-run", code=2).err


def test_values_of_the_wrong_kind_in_pyproject_give_no_traceback(project, vbuild):
    more = "import-names = [1]\n[tool.setuptools_scm]\nroot = 1\n"
    project.pyproject(["setuptools-scm"], "setuptools.build_meta", more)
    project.replace("pyproject.toml", "version = '1.0'", "dynamic = ['version']").commit()
    (project / "versions.json").unlink()
    vbuild("init")
    assert "the version comes from git" in vbuild("build", "--dry-run", code=2).err


def test_a_template_gets_only_sources_and_setup_gets_all_that_it_names(project, tmp_path):
    files = {"conf/a": "a", "conf/secret": "", "vendor/big": "", ".gitignore": "secret\nbig\n"}
    project.write(files).commit()
    (project / "linked").symlink_to("conf")

    def staged(setup_files, *patterns):
        folder = tmp_path / f"staged{len(list(tmp_path.iterdir()))}"
        stage_named_files(read_context(project.root), setup_files, patterns, folder)
        return set(walk(folder))

    assert staged([], "conf", "csrc/*.h") == {"conf/a", "csrc/value.h"}
    assert staged([], "linked") == {"linked/a"}
    everything = staged(["vendor"], ".")
    assert {"vendor/big", "setup.py", "linked"} < everything and "conf/secret" not in everything


def test_only_an_edit_to_the_test_settings_leaves_the_wheels_sources_clean(project, vbuild):
    def dirty():
        return "VBUILD_DIRTY=1" in vbuild("build", "--dry-run").out

    project.configure(profiles={"test": {}}).commit().configure(test={"command": "true"})
    assert not dirty()
    project.configure(profiles={"test": {"env": {"A": "b"}}})
    assert dirty()
