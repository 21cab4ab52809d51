"""A wheel's bytes depend on neither the number of cores nor the kept results."""

import os
import random
import tracemalloc
import zipfile

import pytest

from vbuild.common.protocol.files import PACKS, ZIP_EPOCH
from vbuild.common.wheelcheck import packing
from vbuild.common.wheelcheck.results import SMALLEST, Results
from vbuild.container import sources
from vbuild.container.compile import startup_hook
from vbuild.core.project.context import Context
from vbuild.core.project.source_archives import write_packs


@pytest.fixture
def results(tmp_path):
    (tmp_path / "results").mkdir()
    return Results(tmp_path / "results")


def test_a_wheel_is_the_same_on_any_number_of_cores_warm_or_cold(tmp_path, results, monkeypatch):
    block = random.Random(1).randbytes(20_000)
    files = {f"m-1.dist-info/{name}": b"" for name in ("METADATA", "WHEEL", "RECORD")}
    files |= {
        "m/large": block * 130,
        "m/exact": bytes(2**21),
        "m/sm\u00e4ll": block,
        "m/empty": b"",
    }
    for name, content in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(content)
    wheels = set()
    for cores, kept in ((1, None), (7, results), (2, results)):
        monkeypatch.setattr(os, "cpu_count", lambda cores=cores: cores)
        packing.pack(tmp_path / "in", tmp_path / "m.whl", ZIP_EPOCH, results=kept)
        wheels.add((tmp_path / "m.whl").read_bytes())
    # The pieces share their history, so the repeated block is stored only twice: once per file.
    assert len(wheels) == 1 and len(wheels.pop()) < 4 * len(block)
    with zipfile.ZipFile(tmp_path / "m.whl") as archive:
        assert all(archive.read(name) == files[name] for name in files if name.startswith("m/"))


def test_a_tool_runs_once_for_the_same_bytes_and_never_changes_a_kept_result(tmp_path, results):
    path, runs = tmp_path / "module", []

    def append(letter):
        runs.append(letter)
        with path.open("ab") as file:
            file.write(letter)

    for start, second in ((b"a", b"2"), (b"a", b"3"), (b"a", b"2"), (b"b", b"2")):
        path.unlink(missing_ok=True)
        path.write_bytes(start * SMALLEST)
        for letter in (b"1", second):
            results.change(path, letter.__repr__, lambda letter=letter: append(letter))
        assert path.read_bytes() == start * SMALLEST + b"1" + second
    assert runs == [b"1", b"2", b"3", b"1", b"2"]
    Results(results.folder).drop_unused()
    assert not any(results.folder.iterdir())


def test_a_result_has_a_name_only_while_the_file_is_that_result(tmp_path, results):
    (path := tmp_path / "module").write_bytes(bytes(SMALLEST))
    assert not results.name_of(path)
    results.change(path, str, lambda: path.write_bytes(bytes(SMALLEST + 1)))
    first = results.name_of(path)
    results.change(path, str, lambda: path.write_bytes(bytes(SMALLEST + 2)))
    assert first and results.name_of(path) not in (first, None)
    path.unlink()
    path.write_text("another file")
    assert not results.name_of(path)


def test_a_large_source_is_streamed_and_travels_alone(tmp_path):
    for folder in ("project", "store", f"sent/{PACKS}"):
        (tmp_path / folder).mkdir(parents=True)
    names = ["large", *map(str, range(100))]
    for name in names:
        with (tmp_path / "project" / name).open("wb") as file:
            file.truncate(2**25 if name == "large" else 1)
    tracemalloc.start()
    context = Context(tmp_path / "project", names, None)
    write_packs(context, tmp_path / "store", tmp_path / "sent" / PACKS, pytest.fail)
    files, _ = sources.sync(sources.Sources(tmp_path / "sent"), tmp_path / "tree", {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**23 and (tmp_path / "tree/large").stat().st_size == 2**25
    assert [name for name in files if files[name].pack == files["large"].pack] == ["large"]


def test_a_backend_writes_its_wheel_uncompressed_and_other_archives_as_it_likes(
    tmp_path, monkeypatch
):
    # This makes pytest put the method back afterwards.
    monkeypatch.setattr(zipfile.ZipFile, "open", zipfile.ZipFile.open)
    (tmp_path / "output").mkdir()
    startup_hook._store_uncompressed(zipfile, str(tmp_path / "output"))
    for name, kind in (("output/a.whl", zipfile.ZIP_STORED), ("a.zip", zipfile.ZIP_DEFLATED)):
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("file", "text")
        with zipfile.ZipFile(tmp_path / name) as archive:
            assert (archive.getinfo("file").compress_type, archive.read("file")) == (kind, b"text")
