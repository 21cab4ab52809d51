"""Source trees as they are."""

import tarfile

import pytest

from tests.support import projects
from vbuild.common.protocol.files import walk
from vbuild.core.errors import InputError
from vbuild.core.jobs.rendered.staging import stage_named_files
from vbuild.core.project.context import read_context
from vbuild.core.project.source_archives import write_packs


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


@pytest.mark.parametrize(
    ("encoding", "cause"),
    [("utf-8-sig", "byte order mark"), ("utf-16", "UTF-16"), ("utf-16-le", "UTF-16")],
)
def test_a_pyproject_that_no_backend_can_read_is_refused(encoding, cause, project, vbuild):
    text = (project / "pyproject.toml").read_text()
    (project / "pyproject.toml").write_bytes(text.encode(encoding))
    error = vbuild("build", "--dry-run", code=2).err
    assert "pyproject.toml" in error and cause in error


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
    assert "git submodule update --init" in vbuild("build", "--dry-run").err
    assert "submodule is empty" in vbuild("build", "--dry-run", "--require-clean", code=2).err
    (marker := tmp_path / "clone/third_party/__init__.py").touch()
    assert "submodule is empty" in vbuild("build", "--dry-run", code=2).err
    marker.unlink()
    with (tmp_path / "clone/.gitmodules").open("a") as file:
        file.write("\tupdate = none\n")
    assert "submodule" not in vbuild("build", "--dry-run").err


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


@pytest.mark.parametrize(
    ("table", "script"),
    [
        ("[tool.setuptools_scm]\nversion_scheme = 'own.module:scheme'", ""),
        ("[tool.setuptools_scm]\noption_of_a_later_release = true", ""),
        ("", "setup(use_scm_version={'local_scheme': lambda version: ''})"),
        ("", "setup(version=setuptools_scm.get_version(version_scheme='post-release'))"),
    ],
)
def test_a_version_that_the_host_could_get_wrong_is_left_to_the_build(
    table, script, project, vbuild
):
    project.pyproject(["setuptools-scm"], "setuptools.build_meta", table)
    project.replace("pyproject.toml", "version = '1.0'", "dynamic = ['version']")
    project.write({"setup.py": script}).commit().git("tag", "v2.5")
    done = vbuild("build", "--dry-run", "--cpu")
    assert "VBUILD_COMMIT=" in done.out and "VBUILD_VERSION=" not in done.out


def test_a_link_out_of_the_context_is_an_error_inside_an_import_package(project, tmp_path):
    (tmp_path / "weights.bin").write_text("outside")
    (project / "mod/weights.bin").symlink_to("../../weights.bin")
    with pytest.raises(InputError, match="which the build cannot see"):
        packed(project, tmp_path)


def test_values_of_the_wrong_kind_in_pyproject_give_no_traceback(project, vbuild):
    more = "import-names = [1]\n[tool.setuptools_scm]\nroot = 1\n"
    project.pyproject(["setuptools-scm"], "setuptools.build_meta", more)
    project.replace("pyproject.toml", "version = '1.0'", "dynamic = ['version']")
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


def test_rendering_leaves_the_wheels_sources_clean(project, vbuild):
    def dirty():
        return "VBUILD_DIRTY=1" in vbuild("build", "--dry-run").out

    project.commit()
    vbuild("render")
    assert not dirty()
    project.configure(env={"A": "b"})
    assert dirty()


@pytest.mark.parametrize(
    ("name", "text", "arguments"),
    [
        ("rust-toolchain", "1.96.0\n", "1.96.0 "),
        (
            "rust-toolchain.toml",
            "[toolchain]\nchannel = 'nightly-2026-01-01'",
            "nightly-2026-01-01 ",
        ),
        ("rust-toolchain.toml", "[toolchain]\npath = '/opt/rust'", "1.90.0 "),
    ],
)
def test_the_projects_rust_toolchain_wins(name, text, arguments, project, vbuild):
    project.configure(rust=True).write({name: text})
    assert f"VBUILD_RUST_VERSION={arguments}" in vbuild("build", "--dry-run").out
    project.write({name: "[toolchain]\nchannel = 'stable'\ncomponents = ['rust-src']"})
    assert "--component=rust-src" in vbuild("build", "--dry-run").out
    project.write({name: "[toolchain]\nchannel = 'stable; reboot'"})
    assert "does not name a toolchain" in vbuild("build", "--dry-run", code=2).err


@pytest.mark.parametrize(
    "table",
    [
        "[tool.setuptools_scm]\ntag_regex = '^r(?P<version>.*)'\nlocal_scheme = 'no-local-version'",
        "[tool.hatch.version]\nsource = 'vcs'\ntag-pattern = '^r(?P<version>.*)'\n"
        "raw-options.local_scheme = 'no-local-version'",
    ],
    ids=["scm", "hatch"],
)
def test_the_version_follows_the_projects_options_and_the_release_tag(table, project, vbuild):
    project.replace("pyproject.toml", "version = '1.0'", f"dynamic = ['version']\n{table}")
    project.commit().git("tag", "r2.5")
    project.commit()
    assert "VBUILD_VERSION=2.6.dev1 " in vbuild("build", "--dry-run").out
    assert "asks for 2.5" in vbuild("build", "--dry-run", "--release-tag=v2.5", code=1).err


def test_a_pyproject_over_the_limit_is_refused(project, vbuild):
    project.write({"pyproject.toml": "#" * (4 * 2**20 + 1)})
    assert "limit of 4 MiB" in vbuild("render", code=2).err
