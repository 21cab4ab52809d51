"""`vbuild install -e` without Docker: the links to a checkout, and how they are removed."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support import projects
from tests.support.environments import contents, put_torch
from vbuild.commands.install.editable import match

BACKEND = """\
import pathlib, sys, zipfile
def build_wheel(folder, *_, **__):
    pathlib.Path("litter").touch()
    files = {str(p.relative_to("src")): p.read_bytes() for p in pathlib.Path("src").rglob("*.*")}
    files["mod/_version.py"], files["mod/built.so"] = b"V = 'built'", b"built"
    files["mod-1.dist-info/METADATA"] = b"Metadata-Version: 2.1\\nName: mod\\nVersion: 1\\n"
    files["mod-1.dist-info/WHEEL"] = b"Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n"
    import base64, hashlib
    digest = lambda data: base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode()[:-1]
    rows = [f"{name},sha256={digest(data)},{len(data)}\\n" for name, data in files.items()]
    files["mod-1.dist-info/RECORD"] = "".join([*rows, "mod-1.dist-info/RECORD,,\\n"])
    with zipfile.ZipFile(f"{folder}/mod-1-py3-none-any.whl", "w") as wheel:
        for name, data in files.items():
            wheel.writestr(name, data)
    return "mod-1-py3-none-any.whl"
"""
FINDS_BUILT = (
    "import pathlib\nX = (pathlib.Path(__file__).resolve().parent / 'built.so').read_text()"
)


@pytest.fixture
def checkout(tmp_path, venv, vbuild):
    made = projects.Project(tmp_path / "a checkout, é")
    system = "[project]\nname = 'mod'\nversion = '1'\n"
    system += "[build-system]\nrequires = []\nbuild-backend = 'own'\nbackend-path = ['tools']\n"
    made.write(
        {
            "pyproject.toml": system,
            "tools/own.py": BACKEND,
        }
    )
    made.write({"src/mod/__init__.py": "", "src/mod/old/__init__.py": "", "tests/__init__.py": ""})
    made.write({"src/mod/finds.py": FINDS_BUILT, "src/mod/_version.py": "V = 'source'"})
    (made / "versions.json").unlink()
    made.commit()
    made.fresh = contents(venv.root)
    assert vbuild("install", "-e", made.root).out == "mod==1 (editable)\n"
    return made


def test_an_editable_install_follows_the_checkout_and_keeps_what_was_built(checkout, venv):
    assert (
        venv.run("from mod import finds, old, _version as v; print(finds.X, v.V)").stdout
        == "built built\n"
    )
    assert not checkout.git("status", "--porcelain", "--ignored")
    checkout.write({"src/mod/finds.py": FINDS_BUILT + " + '!'", "src/mod/stale.so": ""})
    shutil.rmtree(checkout / "src/mod/old")
    late = f"open({str(checkout / 'src/mod/late.py')!r}, 'w').write('X = 4')"
    program = f"from mod import finds; {late}; from mod import late; print(finds.X, late.X)"
    assert venv.run(program).stdout == "built! 4\n"
    assert not {"old", "stale.so"} & {path.name for path in (venv.site / "mod").iterdir()}


@pytest.mark.parametrize("tool", ["uv pip uninstall", "pip uninstall -y"])
def test_an_uninstall_undoes_it_even_if_the_checkout_has_moved(tool, checkout, venv):
    checkout.write({"src/mod/new/__init__.py": ""})
    venv.run("import mod.new, mod.finds")
    checkout.root.rename(moved := checkout.root.with_name("moved"))
    said = subprocess.run([venv.python, "-c", "import mod"], capture_output=True, text=True).stderr
    assert "which is gone" in said
    sources, (name, *words) = contents(moved), tool.split()
    words = [*words, venv.flag] if name == "uv" else [venv.flag, *words]
    subprocess.run([sys.executable, "-Bm", name, *words, "mod"], check=True, capture_output=True)
    (venv.root / ".lock").unlink(missing_ok=True)
    assert contents(venv.root) == checkout.fresh and contents(moved) == sources


def test_a_plain_install_replaces_an_editable_one_whole(checkout, venv, vbuild):
    checkout.write({"src/mod/new.py": ""})
    venv.run("import mod.new")
    (venv.site / "mod/of_a_plugin.py").touch()
    said = vbuild("install", checkout.root, "--out-dir", checkout / "dist", code=1).err
    assert "mod-1-py3-none-any.whl: failed" in said and not (checkout / "dist").exists()
    vbuild("install", checkout.root)
    assert not [p for p in venv.site.rglob("*") if p.is_symlink() or "editable" in p.name]
    assert (venv.site / "mod/of_a_plugin.py").exists() and (checkout / "src/mod/new.py").exists()


def test_no_reinstall_writes_or_deletes_through_a_link_in_the_checkout(checkout, venv, vbuild):
    checkout.write({"src/mod/new/data.txt": "mine", "elsewhere/part.py": "X = 5"})
    (checkout / "src/mod/linked").symlink_to("../../elsewhere")
    (checkout / "elsewhere/loop").symlink_to(".")
    assert venv.run("from mod.linked import part; print(part.X)").stdout == "5\n"
    assert not [p for p in (venv.site / "mod").rglob("*") if p.is_symlink() and p.is_dir()]
    (checkout / "elsewhere/loop").unlink()
    sources = contents(checkout.root)
    for flags in (["-e"], []):
        vbuild("install", *flags, checkout.root)
        assert contents(checkout.root) == sources
    assert (venv.site / "mod/new/data.txt").read_text() == "mine"
    origin = json.loads((venv.site / "mod-1.dist-info/direct_url.json").read_text())
    assert origin["url"] == checkout.root.as_uri()


@pytest.mark.parametrize("is_installed", [True, False])
def test_a_folder_that_the_user_has_linked_is_left_alone(is_installed, checkout, venv, vbuild):
    shutil.rmtree(venv.site / "mod")
    (venv.site / "mod").symlink_to(checkout / "src/mod")
    if not is_installed:
        shutil.rmtree(venv.site / "mod-1.dist-info")
    before = contents(checkout.root), contents(venv.root)
    assert "mod is a link" in vbuild("install", "-e", checkout.root, code=1).err
    assert (contents(checkout.root), contents(venv.root)) == before


def test_a_copied_module_reloads_and_a_test_is_never_copied(checkout, venv, vbuild):
    checkout.write({"src/mod/test_it.py": FINDS_BUILT})
    vbuild("install", "-e", checkout.root)
    assert (venv.site / "mod/test_it.py").is_symlink()
    edit = f"open({str(checkout / 'src/mod/finds.py')!r}, 'w').write('X = 7')"
    program = f"import importlib, mod.finds; {edit}; print(importlib.reload(mod.finds).X)"
    assert venv.run(program).stdout == "7\n"


def test_a_namespace_package_is_found_from_the_checkout_and_uninstalled_whole(
    checkout, venv, vbuild
):
    checkout.write({"src/space/part/one.py": "X = 1"})
    vbuild("install", "-e", checkout.root)
    checkout.write({"src/space/part/two.py": ""})
    found = venv.run("import space.part.two as m; print(m.__file__)", checkout / "src").stdout
    assert found == f"{venv.site}/space/part/two.py\n"
    venv.pip("uninstall", "-y", "mod")
    # pip leaves the namespace's empty folder, as it does for any wheel.
    (venv.site / "space").rmdir()
    assert contents(venv.root) == checkout.fresh


def test_another_projects_module_of_the_same_name_is_left_alone(checkout, venv, tmp_path):
    (tmp_path / "mod.py").write_text("def value(): return 'theirs'")
    assert venv.value(folder=tmp_path) == "theirs"


def test_a_file_that_the_build_rewrote_is_an_input_and_the_cure_repeats_the_command(
    checkout, venv, vbuild, monkeypatch
):
    monkeypatch.chdir(checkout.root)
    vbuild("install", "-e", ".[a]", "--jobs=3", "--extra-index-url=http://me:secret@127.0.0.1:9")
    checkout.write({"src/mod/_version.py": "V = 'other'"})
    said = venv.run("import mod").stderr
    assert "src/mod/_version.py has changed" in said and "secret" not in said
    assert f"cd '{checkout.root}' && vbuild install -e '.[a]' --jobs=3" in said


def test_a_package_named_torch_does_not_replace_the_environments(checkout, venv, vbuild):
    put_torch(venv, "1", None)
    checkout.replace("pyproject.toml", "'mod'", "'torch'")
    checkout.write(
        {"tools/own.py": BACKEND.replace("mod-1", "torch-1").replace(": mod", ": torch")}
    )
    before = contents(venv.root)
    assert "would replace" in vbuild("install", checkout.root, code=1).err
    assert contents(venv.root) == before


def test_a_wheels_folders_are_found_in_the_checkout_by_their_content():
    members = {"mod/__init__.py": "0", "mod/a.py": "a", "mod/made.py": "m", "top.py": "t"}
    members |= {"mod/sub/__init__.py": "0", "mod/ext/e.py": "e", "gen/__init__.py": "0"}
    digests = {"lib/__init__.py": "0", "lib/a.py": "a", "lib/made.py": "x", "src/top.py": "t"}
    digests |= {"lib/sub/__init__.py": "0", "vendor/e.py": "e", "build/lib/a.py": "a"}
    members["mod/licences/LICENSE"] = digests["LICENSE"] = "l"
    members["twice/t.py"] = digests["old/twice/t.py"] = digests["python/twice/t.py"] = "2"
    empty = {name for name in members if members[name] == "0"}
    folders, files = match(members, empty, digests, {"python/twice/t.py"})
    assert folders == {"mod": "lib", "mod/ext": "vendor", "twice": "python/twice"}
    assert members.keys() - files.keys() == {"mod/made.py", "gen/__init__.py"}
    assert (files["top.py"], files["mod/sub/__init__.py"]) == ("src/top.py", "lib/sub/__init__.py")
