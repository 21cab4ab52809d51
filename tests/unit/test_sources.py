"""A package's "source": fetched from servers on loopback, unpacked, patched and kept."""

import io
import json
import tarfile
import zipfile
from types import SimpleNamespace

import pytest

from tests.support import buildkite, habits, projects, pypi
from vbuild.core.jobs.projects import open_project
from vbuild.core.manifest import load_manifest

PATCH = """\
--- a/csrc/value.h
+++ b/csrc/value.h
@@ -1 +1 @@
-#define VALUE {}
+#define VALUE {}
"""


@pytest.fixture
def farm(tmp_path, monkeypatch, vbuild):
    """A manifest with no project of its own, and an index that has two releases of `theirs`."""
    made, theirs = projects.Project(tmp_path / "farm"), projects.setuptools(tmp_path / "theirs")
    theirs.replace("pyproject.toml", theirs.name, "theirs")
    monkeypatch.chdir(made.root)
    monkeypatch.setenv("NETRC", str(tmp_path / "no-netrc"))
    www = tmp_path / "www"
    for number in (2, 1):
        pypi.write_sdist(www, "theirs", f"{number}.0", theirs.set_value(number))

    def use(source, *flags, code=0, **more):
        made.configure(packages={"theirs": {"source": source, **more}})
        return vbuild("build", "--dry-run", *flags, code=code).err

    def top():
        return open_project(load_manifest(made.root)).package_of("theirs").top

    with pypi.serve(www) as host:
        monkeypatch.setenv("VBUILD_INDEX_URL", f"http://{host}")
        yield SimpleNamespace(
            project=made,
            theirs=theirs,
            www=www,
            url=f"http://{host}",
            use=use,
            top=top,
            value=lambda: int((top() / "csrc/value.h").read_text().split()[-1]),
        )


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"source": "third_party/a"}, 'A folder goes in "package_dir"'),
        ({"source": "a-1.0.tar.gz"}, "is not a source"),
        ({"source": "git@a.com:us/a.git"}, "git+https://HOST/NAME@TAG"),
        ({"source": "https://a.com/a.git"}, "is not an archive of sources"),
        ({"source": "git+https://me:hunter22@a.com/a"}, "holds credentials"),
        ({"source": "https://a.com/a.zip?private_token=hunter22"}, "holds credentials"),
        ({"source": "git+https://a.com/a@--upload-pack=a"}, "not a branch, a tag or a commit"),
        ({"source": "git+https://a.com/a#subdirectory=../b"}, "not inside the source"),
        ({"source": "git+https://a.com/a#sha256=00"}, "End its URL with @COMMIT"),
        ({"source": "a", "package_dir": "."}, 'cannot stand beside "source"'),
        ({"package_dir": ".", "patches": ["a.diff"]}, 'patches: is for a "source"'),
    ],
)
def test_an_entry_that_cannot_work_is_refused(entry, said, project, vbuild):
    error = vbuild("list", "--manifest", project.configure(packages={"a": entry}).root, code=2).err
    assert said in error and "hunter22" not in error


def test_a_requirement_is_fetched_once_and_again_only_with_pull(farm):
    assert "Fetching theirs<2" in farm.use("theirs<2") and farm.value() == 1
    assert "Fetching" in farm.use("theirs") and farm.value() == 2
    pypi.write_sdist(farm.www, "theirs", "3.0", farm.theirs.set_value(3))
    pypi.write_sdist(farm.www, "theirs", "4.0rc1", farm.theirs.set_value(4))
    assert "Fetching" not in farm.use("theirs") and farm.value() == 2
    assert "Fetching" in farm.use("theirs", "--pull") and farm.value() == 3
    (farm.top() / "csrc/value.h").write_text("Edited by mistake.")
    pypi.write_sdist(farm.www, "theirs", "5.0", farm.theirs.set_value(5))
    assert "Fetching" in farm.use("theirs") and farm.value() == 3


def test_what_an_index_lacks_is_named(farm):
    assert "The newest that have one are 1.0, 2.0" in farm.use("theirs==5", code=1)
    pypi.write_wheel(farm.www / "theirs", "theirs", "3.0", {})
    assert "has no source archive of theirs 3.0" in farm.use("theirs", code=1)
    assert "there is no other on http" in farm.use("other", code=1)
    pypi.write_wheel(farm.www / "only", "only", "1", {})
    assert "has no source archive of only" in farm.use("only", code=1)
    url = f"{farm.url}/theirs/theirs-1.0.tar.gz"
    assert "but its URL says 00" in farm.use(f"{url}#sha256=00", code=1)
    assert "cannot be unpacked" in farm.use(f"{farm.url}/theirs/", code=1)
    content = (farm.www / "theirs/theirs-1.0.tar.gz").read_bytes()
    (farm.www / "damaged.tar.gz").write_bytes(content[:-8] + bytes(4) + content[-4:])
    assert "CRC check failed" in farm.use(f"{farm.url}/damaged.tar.gz", code=1)


def test_the_first_index_that_has_the_name_counts_and_gets_its_login(farm, tmp_path):
    pypi.write_sdist(private := tmp_path / "private", "theirs", "1.5", farm.theirs.set_value(5))
    with pypi.serve(private, "me:hunter22") as host:
        assert "For a login" in farm.use("theirs", f"--extra-index-url=http://{host}", code=1)
        assert "hunter22" not in farm.use("theirs", f"--extra-index-url=http://me:hunter22@{host}")
        (netrc := tmp_path / "netrc").write_text("machine 127.0.0.1 login me password hunter22")
        farm.use(f"http://{host}/theirs/theirs-1.5.tar.gz", f"--secret=id=netrc,src={netrc}")
    assert farm.value() == 5


def tar_of(*members):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = (
                (tarfile.SYMTYPE, link) if link else (tarfile.REGTYPE, "")
            )
            archive.addfile(member, io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize(
    ("members", "said"),
    [
        ([("a/../../../../../../escaped", "")], "outside its folder"),
        ([("TMP/escaped", "")], "outside its folder"),
        ([("a/link", "TMP"), ("a/link/escaped", "")], "links outside it"),
        ([("a/b/up", ".."), ("a/out", "b/up/..")], "links outside it"),
    ],
)
def test_an_archive_cannot_leave_its_folder(members, said, farm, tmp_path):
    members = [[word.replace("TMP", str(tmp_path)) for word in member] for member in members]
    (farm.www / "a.tar.gz").write_bytes(tar_of(("a/setup.py", ""), *members))
    assert said in farm.use(f"{farm.url}/a.tar.gz", code=1)
    assert not list(tmp_path.parent.glob("escaped")) + list(tmp_path.glob("escaped"))


def test_an_archive_that_states_a_huge_file_is_refused_before_it_is_read(farm):
    (member := tarfile.TarInfo("a/large")).size = 2**30
    (farm.www / "a.tar").write_bytes(member.tobuf() + bytes(2048))
    assert "unpacks to more than 256 MiB" in farm.use(f"{farm.url}/a.tar", code=1)


def test_a_zip_keeps_its_programs_executable_and_loses_its_git_folder(farm):
    with zipfile.ZipFile(farm.www / "a.zip", "w") as archive:
        for name, mode in (("python/setup.py", 0o755), (".git/config", 0o644), ("README", 0o644)):
            (member := zipfile.ZipInfo(f"a-1/{name}")).external_attr = mode << 16
            archive.writestr(member, "setup(name='theirs')")
    assert "#subdirectory=python" in farm.use(f"{farm.url}/a.zip", code=2)
    farm.use(f"{farm.url}/a.zip#subdirectory=python")
    assert (farm.top() / "python/setup.py").stat().st_mode & 0o100
    assert not (farm.top() / ".git").exists()


def test_a_git_source_has_its_submodules_and_the_revision_that_is_named(farm, tmp_path):
    theirs = farm.theirs
    projects.Project(tmp_path / "part").write({"part.h": ""}).commit()
    theirs.commit().git("submodule", "add", "../part", "third_party/part")
    theirs.commit().git("tag", "v1")
    # As on GitHub, a clone can then leave out the old versions of files.
    theirs.git("config", "uploadpack.allowFilter", "true")
    first, url = theirs.git("rev-parse", "HEAD")[:9], f"git+file://{theirs.root}"
    theirs.git("checkout", "-qb", "next/one")
    theirs.set_value(2).commit().git("checkout", "-q", "main")
    theirs.set_value(3).commit()
    for revision, value in (("@v1", 1), (f"@{first}", 1), ("@next/one", 2), ("", 3)):
        farm.use(url + revision)
        assert farm.value() == value and (farm.top() / "third_party/part/part.h").exists()
    assert "has no branch, tag or commit v9" in farm.use(f"{url}@v9", code=1)


def test_a_tag_that_is_added_later_changes_no_version(farm):
    theirs, url = farm.theirs.commit(), f"git+file://{farm.theirs.root}"

    def tags():
        return sorted(projects.Project.git(SimpleNamespace(root=farm.top()), "tag").split())

    theirs.git("tag", "v0.9")
    theirs.commit().git("tag", "v1.0rc1")
    farm.use(url)
    theirs.git("tag", "v1.0")
    (farm.top() / "setup.py").unlink()
    assert tags() == ["v0.9", "v1.0rc1"]
    farm.use(f"{url}@v1.0")
    assert tags() == ["v0.9", "v1.0"]


def test_a_source_that_another_requires_must_be_known_by_its_name(farm, vbuild):
    needy = projects.setuptools(farm.www / "needy")
    needy.pyproject(["setuptools"], "setuptools.build_meta", "dependencies = ['theirs']")
    pypi.write_sdist(farm.www, needy.name, "1.0", needy)
    url, other = f"{farm.url}/theirs/theirs-1.0.tar.gz", {"source": needy.name}
    farm.project.configure(packages={"a": {"source": url}, "b": other})
    assert 'Start it with "theirs @ "' in vbuild("render", code=2).err
    farm.project.configure(packages={"a": {"source": f"theirs @ {url}"}, "b": other})
    assert "# a-cpu-cp312" in vbuild("build", "--package=b", "--dry-run").out


def test_git_gets_the_users_login_and_no_helper_saves_it(farm, tmp_path, monkeypatch):
    (tmp_path / "gitconfig").write_text(f"[credential]\nhelper = store --file={tmp_path}/saved\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    farm.theirs.commit().git("update-server-info")
    (netrc := tmp_path / "netrc").write_text("machine 127.0.0.1 login me password hunter22")
    with pypi.serve(farm.theirs.root, "me:hunter22") as host:
        farm.use(f"git+http://{host}/.git", f"--secret=id=netrc,src={netrc}")
    assert farm.value() == 1 and not (tmp_path / "saved").exists()


@pytest.mark.parametrize(
    "saved",
    [str, lambda t: "\ufeff" + t.replace("\n", "\r\n"), str.rstrip],
    ids=["lf", "windows", "cut"],
)
def test_patches_apply_in_order_and_leave_the_kept_source_as_it_is(saved, farm):
    for name, values in (("a.diff", (1, 7)), ("b.diff", (7, 8))):
        (farm.project / name).write_bytes(saved(PATCH.format(*values)).encode())
    farm.use("theirs==1.0", patches=["a.diff", "b.diff"])
    assert farm.value() == 8
    assert "Fetching" not in farm.use("theirs==1.0") and farm.value() == 1


def test_a_patch_that_does_not_apply_names_its_hunk(farm):
    lines = projects.MODULE.splitlines()
    patch = "Why.\n--- a/csrc/module.c\n+++ b/csrc/module.c\n"
    patch += (
        f"@@ -1,2 +1,3 @@\n {lines[0]}\n+// New.\n {lines[1]}\n@@ -5,2 +6,2 @@\n-gone\n+new\n a\n"
    )
    farm.project.write({"a.diff": patch, "b.diff": PATCH.replace("csrc/", "../")})
    error = farm.use("theirs", patches=["a.diff"], code=1)
    assert "a.diff:8: hunk 2 of csrc/module.c does not apply: @@ -5,2 +6,2 @@" in error
    assert "b.diff does not apply" in farm.use("theirs", patches=["b.diff"], code=1)
    assert "c.diff" in farm.use("theirs", patches=["c.diff"], code=2)


def test_a_package_that_no_selected_target_needs_is_not_looked_at(project, vbuild):
    packages = {"a": {"source": "git+http://127.0.0.1:9/a"}, "b": {"package_dir": "not/there"}}
    project.configure(packages={key: {**own, "targets": ["cu*"]} for key, own in packages.items()})
    assert "Fetching" not in vbuild("build", "--cpu", "--dry-run").err
    assert "could not clone" in vbuild("build", "--dry-run", code=1).err


def test_a_source_gets_what_its_setup_py_needs_to_build_for_real(farm, vbuild):
    script = "import os, packaging\nif os.getenv('A_FORCE_BUILD') == 'TRUE': pass\n"
    pypi.write_sdist(farm.www, "theirs", "3.0", farm.theirs.write({"setup.py": script}))
    farm.use("theirs")
    said = vbuild("build", "--dry-run").out
    assert '"setuptools", "packaging"' in said and '"A_FORCE_BUILD": "TRUE"' in said


def test_without_a_main_package_the_others_take_the_top_levels_settings(farm, vbuild):
    farm.project.write({"pyproject.toml": "[tool.ruff]\n"}).configure(before_build="echo SHARED")
    farm.use("theirs")
    assert [t["name"] for t in vbuild("list", "--json").json["targets"]] == [
        "theirs-cpu-cp312-x86_64"
    ]
    assert "echo SHARED" in vbuild("build", "--dry-run").out
    farm.project.configure(ci={"after": "true"}, render={"github": "w.yml"})
    vbuild("render")
    steps = buildkite.commands_steps(buildkite.read_yaml(vbuild("pipeline").out))
    assert "vbuild build theirs-cpu-cp312-x86_64" in buildkite.script(steps[1])
    pypi.write_release(farm.project / "dist", "2.0", ["cpu"], "theirs")
    assert "has passed" in vbuild("release", "dist", "--release-tag=v2027.1").err
    farm.project.configure(image={})
    assert 'Move it into one entry of "packages"' in vbuild("list", code=2).err


def test_init_from_reads_each_source_and_a_second_run_adds_to_the_manifest(farm, vbuild, tmp_path):
    (farm.project / "versions.json").unlink()
    fixed = habits.make("fixed-gpus", tmp_path / "outer/python")
    outer = projects.Project(tmp_path / "outer").commit()
    said = vbuild("init", "--from=theirs", f"--from=git+file://{outer.root}", "--gpu-archs=8.0").err
    first = (farm.project / "versions.json").read_text()
    packages = json.loads(first)["packages"]
    assert packages["theirs"] == {"source": "theirs==2.0", "test": {"import": ["mod", "*"]}}
    assert packages[fixed.name]["source"] == f"git+file://{outer.root}#subdirectory=python"
    assert packages[fixed.name]["force_gpu_archs"] and " python/setup.py:6: chooses its own" in said

    asks = habits.make("asks-torch", tmp_path / "asks")
    pypi.write_sdist(farm.www, asks.name, "1.0", asks)
    vbuild("init", f"--from={asks.name}")
    second = (farm.project / "versions.json").read_text()
    assert json.loads(second)["packages"][asks.name]["torch"]
    assert second.startswith(first[: first.index('"packages"')])
    assert "is there already" in vbuild("init", "--from=theirs", code=2).err
    assert "pass only --from" in vbuild("init", "--from=other", "--cpu", code=2).err


@pytest.mark.parametrize(
    ("variable", "text"),
    [
        ("UV_INDEX", "ours={url}"),
        ("PIP_INDEX_URL", "{login_url}"),
        ("UV_CONFIG_FILE", "[[index]]\nname = 'ours'\nurl = '{url}'\ndefault = true\n"),
        ("PIP_CONFIG_FILE", "\ufeff[global]\r\nextra_index_url =\r\n  file:///a\r\n  {login_url}"),
    ],
)
def test_the_index_of_the_users_uv_or_pip_comes_before_pypi(variable, text, farm, monkeypatch):
    monkeypatch.delenv("VBUILD_INDEX_URL")
    monkeypatch.setenv("UV_INDEX_OURS_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OURS_PASSWORD", "hunter22")
    with pypi.serve(farm.www, login="me:hunter22") as host:
        text = text.format(url=f"http://{host}", login_url=f"http://me:hunter22@{host}")
        (settings := farm.www / "settings").write_text(text)
        monkeypatch.setenv(variable, str(settings) if variable.endswith("FILE") else text)
        assert "hunter22" not in farm.use("theirs")
        assert farm.value() == 2


def test_init_writes_the_index_of_a_flag_but_not_of_a_variable(farm, vbuild):
    for flags, written in (([], None), ([f"--index-url={farm.url}/"], f"{farm.url}/")):
        (farm.project / "versions.json").unlink()
        vbuild("init", "--from=theirs", *flags)
        assert json.loads((farm.project / "versions.json").read_text()).get("index_url") == written


def test_the_report_shows_that_a_source_could_not_be_fetched(farm, vbuild):
    farm.project.configure(packages={"theirs": {"source": "theirs==7"}})
    vbuild("build", code=1)
    assert "has no source archive of theirs==7" in vbuild("report").out


def test_init_writes_no_password_that_is_not_escaped(farm, vbuild):
    (farm.project / "versions.json").unlink()
    said = vbuild("init", "--from=theirs", "--index-url=http://me:hun/ter22@a.com", code=2).err
    assert "%2F" in said and "ter22" not in said


@pytest.mark.parametrize("text", ["[index]\nurl = 'a'", "index-url = 1", "index ="])
def test_a_mistyped_uv_toml_is_named(text, farm, monkeypatch):
    monkeypatch.delenv("VBUILD_INDEX_URL")
    farm.project.write({"uv.toml": text})
    assert "uv.toml: is not valid for uv" in farm.use("theirs", code=2)
