"""Exported compiler caches."""

import hashlib
import json
import os
import tarfile

import pytest

from vbuild.container import transfer
from vbuild.container.reporting import StepError
from vbuild.core.jobs.remote_cache.locations import read_location


@pytest.fixture
def folders(tmp_path):
    made = [tmp_path / name for name in ("exported", "mount")]
    for folder in made:
        folder.mkdir()
    return made


def format_1(folder, *members, version=1):
    """Written here and not by `pack`, so that a change to the format cannot pass unseen."""
    with tarfile.open(folder / "cache.tar", "w") as archive:
        for name, kind in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, "/etc"
            archive.addfile(member)
    digest = hashlib.sha256((folder / "cache.tar").read_bytes()).hexdigest()
    (folder / "cache.json").write_text(json.dumps({"format": version, "sha256": digest}))


def test_format_1_adds_what_is_missing(folders):
    exported, mount = folders
    format_1(exported, ("a/new", tarfile.REGTYPE), ("old", tarfile.REGTYPE))
    (mount / "old").write_text("kept")
    assert transfer.unpack(exported, mount) == 1
    assert (mount / "old").read_text() == "kept" and (mount / "a/new").exists()


@pytest.mark.parametrize(
    "member",
    [
        ("../out", tarfile.REGTYPE),
        ("/out", tarfile.REGTYPE),
        ("l", tarfile.SYMTYPE),
        ("h", tarfile.LNKTYPE),
    ],
)
def test_nothing_is_written_outside_and_nothing_of_a_bad_archive_stays(member, folders):
    format_1(folders[0], ("good", tarfile.REGTYPE), member)
    with pytest.raises(StepError, match="not a plain file inside"):
        transfer.unpack(*folders)
    assert not list(folders[1].iterdir())


def test_a_newer_format_and_the_limits(folders, monkeypatch):
    format_1(folders[0], version=3)
    with pytest.raises(StepError, match="needs a newer vbuild"):
        transfer.unpack(*folders)
    format_1(folders[0], *((str(n), tarfile.REGTYPE) for n in range(3)))
    for limit, value in (("MAX_MEMBERS", 2), ("MAX_GIB", 1e-6)):
        with monkeypatch.context() as patch, pytest.raises(StepError, match="over the limit"):
            patch.setattr(transfer, limit, value)
            transfer.unpack(*folders)


def export(mount, folder):
    transfer.pack(mount, folder)
    return {path.name: path.stat().st_size for path in folder.glob("*.part")}


def files_of(mount):
    return {path.name: path.read_bytes() for path in mount.iterdir() if path.name[0] != "."}


def test_parts_are_bounded_and_only_the_changed_ones_are_new(folders, tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "PART_BYTES", 10**6)
    monkeypatch.setattr(transfer, "_SMALL_BYTES", 10**4)
    exported, mount = folders
    for name, size in {
        **dict.fromkeys("bdfhjlnprt", 300_000),
        "huge": 2_500_000,
        "stats": 9,
    }.items():
        (mount / name).write_bytes(os.urandom(size))
    first = export(mount, exported)
    assert max(first.values()) <= 10**6 and first == export(mount, tmp_path / "again")

    (other := tmp_path / "other").mkdir()
    assert transfer.unpack(exported, other) == 12
    assert files_of(other) == files_of(mount)
    for name in ("a", "k", "stats"):
        (other / name).write_bytes(os.urandom(9 if name == "stats" else 20_000))
    second = export(other, tmp_path / "second")
    assert 0 < sum(size for name, size in second.items() if name not in first) < 100_000


def test_a_damaged_part_imports_nothing(folders, tmp_path):
    (folders[1] / "object").write_text("code")
    (name,) = export(folders[1], folders[0])
    (folders[0] / name).write_bytes((folders[0] / name).read_bytes().replace(b"code", b"evil"))
    (other := tmp_path / "other").mkdir()
    with pytest.raises(StepError, match="checksum"):
        transfer.unpack(folders[0], other)
    assert not list(other.iterdir())


def test_a_tag_in_the_reference_replaces_the_word_cache():
    names = [read_location(ref, write=True).image("mod") for ref in ("a.com/c", "a.com/c:pr")]
    assert names == ["a.com/c:cache-mod", "a.com/c:pr-mod"]
