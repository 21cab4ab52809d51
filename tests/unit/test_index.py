"""What `vbuild index` writes, and what it refuses."""

import hashlib
import json
import re
import shutil
import zipfile
from html import unescape
from pathlib import Path

import pytest

from tests.support import pypi
from tests.support.pypi import write_release


@pytest.fixture(autouse=True)
def outside_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_pages_have_hashes_metadata_and_text_that_stays_text(tmp_path, vbuild):
    (tmp_path / "dist").mkdir()
    pypi.write_wheel(
        tmp_path / "dist",
        "My_Mod",
        "1.0+g1a2b3c4d.d20260101.cu129",
        {},
        more="Requires-Python: >=3.10,<4\n",
    )
    pypi.write_wheel(tmp_path / "dist", "My_Mod", "1.0", {})
    assert vbuild("index", "dist", "--out-dir=site").out == "site/cu129/\nsite/default/\n"
    page = tmp_path / "site/cu129/my-mod"
    (entry,) = json.loads((page / "index.json").read_text())["files"]
    assert (page / f"{entry['filename']}.metadata").read_text().endswith(">=3.10,<4\n")
    html = (page / "index.html").read_text()
    assert 'data-requires-python="&gt;=3.10,&lt;4"' in html and "1.0%2Bg1a2b" in html
    assert f'data-core-metadata="sha256={entry["core-metadata"]["sha256"]}"' in html
    assert "--no-deps my-mod==1.0 --index-url" in (tmp_path / "site/index.html").read_text()
    vbuild("index", "dist", "--out-dir=other", '--base-url=https://example.com/"><script>')
    assert "<script>" not in (tmp_path / "other/cu129/my-mod/index.html").read_text()


def test_a_published_file_is_never_replaced(tmp_path, vbuild):
    vbuild("index", write_release(tmp_path / "one", "1.0"), "--out-dir=site")
    before = snapshot(tmp_path / "site")
    assert "Added 0 of 3" in vbuild("index", "one", "--out-dir=site").err
    write_release(write_release(tmp_path / "two", "2.0"), "1.0", ["cpu"], text="other bytes")
    assert "a different file of this name" in vbuild("index", "two", "--out-dir=site", code=1).err
    assert snapshot(tmp_path / "site") == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda at: (at / "site/index.html").write_text("ours"), "was not written by vbuild"),
        (lambda at: (at / "site/cpu/mod/index.json").unlink(), "has lost its index.json"),
        (lambda at: (at / "site/cpu/mod/index.json").write_text("[]"), "not a page of an index"),
        (lambda at: (at / "one/mod-3-py3-none-any.whl").touch(), "not a wheel that pip could"),
        (lambda at: [path.unlink() for path in at.glob("one/*")], "holds no wheel"),
        (
            lambda at: shutil.copy(next(at.glob("one/*")), at / "one/mod-9-py3-none-any.whl"),
            "its METADATA is that of mod 1.0",
        ),
    ],
)
def test_what_cannot_be_trusted_is_refused(damage, message, tmp_path, vbuild):
    vbuild("index", write_release(tmp_path / "one", "1.0"), "--out-dir=site")
    damage(tmp_path)
    before = snapshot(tmp_path / "site")
    assert message in vbuild("index", "one", "--out-dir=site", code=2).err
    assert snapshot(tmp_path / "site") == before


def test_with_a_manifest_a_release_needs_every_target(project, vbuild):
    project.configure(cuda={"12.9": {"wheel": {"label": False}}, "13.0": {}})
    write_release(project / "dist", "1.0", ["", "cpu"], project.name)
    refused = vbuild("index", "dist", "--out-dir=site", code=1).err
    assert "1.0 has no wheel for cu130-cp312-x86_64" in refused and not (project / "site").exists()
    done = vbuild("index", "dist", "--out-dir=site", "--allow-missing", "--json")
    assert {wheel["label"] for wheel in done.json["wheels"]} == {"cu129", "cpu"}
    vbuild(
        "index", write_release(project / "late", "1.0", ["cu130"], project.name), "--out-dir=site"
    )


def test_a_profiles_wheel_is_not_filed_under_the_releases_url(project, vbuild):
    project.configure(profiles={"nightly": {"wheel": {"label": "{cuda_tag}.nightly"}}})
    write_release(project / "dist", "1.0", ["cu129.nightly", "cpu.nightly"], project.name)
    assert "has no wheel for cu129-" in vbuild("index", "dist", "--out-dir=site", code=1).err
    done = vbuild("index", "dist", "--out-dir=site", "--profile=nightly")
    assert done.out == "site/cpu.nightly/\nsite/cu129.nightly/\n"


def test_a_linked_wheel_offers_metadata_only_if_that_file_is_beside_it(tmp_path, vbuild):
    dist = write_release(tmp_path / "dist", "1.0", ["cpu", "cu129"])
    with zipfile.ZipFile(wheel := dist / "mod-1.0+cpu-py3-none-any.whl") as archive:
        Path(f"{wheel}.metadata").write_bytes(archive.read("mod-1.0+cpu.dist-info/METADATA"))
    said = vbuild("index", "dist", "--out-dir=site", "--base-url=https://a.com", "--json").json
    pages = [(tmp_path / f"site/{label}/mod/index.html").read_text() for label in ("cpu", "cu129")]
    assert ["data-core-metadata" in page for page in pages] == [True, False]
    entry = said["wheels"][0]
    assert entry["new"] and entry["sha256"] == hashlib.sha256(wheel.read_bytes()).hexdigest()


def test_a_required_wheel_without_a_label_comes_from_the_index_too(tmp_path, vbuild):
    pypi.write_wheel(tmp_path / "dist", "mod", "1.0+cpu", {}, ["kernels", "numpy"])
    pypi.write_wheel(tmp_path / "dist", "kernels", "1.0", {})
    vbuild("index", "dist", "--out-dir=site")
    page = unescape(re.sub("</?var>", "", (tmp_path / "site/index.html").read_text()))
    assert re.findall("(?s)<pre>(.*?)</pre>", page)[0].splitlines() == [
        "pip install --force-reinstall --no-deps mod==1.0+cpu --index-url THIS_PAGE/cpu/ &&",
        "pip install --force-reinstall --no-deps kernels --index-url THIS_PAGE/default/ &&",
        "pip install mod==1.0+cpu kernels",
    ]
