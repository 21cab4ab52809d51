"""Wheel files: unpack one safely, and read and change its metadata."""

import base64
import os
import re
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from packaging.metadata import RawMetadata, parse_email
from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from vbuild.common.protocol.files import file_digest
from vbuild.common.wheelcheck import WheelError
from vbuild.common.wheelcheck.labels import add_label

MAX_UNPACKED_GIB = 64
MAX_MEMBERS = 500_000
_LARGEST_METADATA = 2**24


def unpack(wheel: Path, folder: Path, unpacked: Mapping[str, Path] | None = None) -> None:
    """Unpack a wheel. Symbolic links become plain files, as they do when pip installs them.

    `unpacked` has the members that an installer has already extracted. Those are hard-linked.
    """
    try:
        with zipfile.ZipFile(wheel) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            check_members(members)
            for member in members:
                path = folder / member.filename
                path.parent.mkdir(parents=True, exist_ok=True)
                if unpacked and member.filename in unpacked:
                    os.link(unpacked[member.filename], path)
                    continue
                with archive.open(member) as source, path.open("xb") as copy:
                    shutil.copyfileobj(source, copy, 2**20)
                path.chmod(0o755 if member.external_attr >> 16 & stat.S_IXUSR else 0o644)
    except (FileExistsError, NotADirectoryError) as error:
        name = Path(error.filename).relative_to(folder)
        raise WheelError(f"two of its members have the path {name}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise WheelError(f"not a valid zip archive: {error}") from error


def check_members(members: list[zipfile.ZipInfo]) -> None:
    # The stated sizes can be trusted, because zipfile never reads past them.
    if sum(member.file_size for member in members) > MAX_UNPACKED_GIB * 2**30:
        raise WheelError(f"it unpacks to more than the limit of {MAX_UNPACKED_GIB} GiB")
    if len(members) > MAX_MEMBERS:
        raise WheelError(f"it has more than the limit of {MAX_MEMBERS:,} members")
    for member in members:
        path = PurePosixPath(member.filename)
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise WheelError(f"its member {member.filename} lies outside the wheel")


def dist_info(folder: Path) -> Path:
    found = list(folder.glob("*.dist-info"))
    if len(found) != 1 or not all(
        (found[0] / n).is_file() for n in ("METADATA", "WHEEL", "RECORD")
    ):
        raise WheelError("it needs exactly one .dist-info folder, with METADATA, WHEEL and RECORD")
    return found[0]


def metadata(folder: Path) -> RawMetadata:
    """The METADATA of an unpacked wheel."""
    return _parse_metadata((dist_info(folder) / "METADATA").read_bytes())


def _parse_metadata(content: bytes) -> RawMetadata:
    # Decode first, so that an invalid byte in one value does not hide the field's other values.
    return parse_email(content.decode(errors="replace"))[0]


def stated_tags(folder: Path) -> list[str]:
    """The Tag lines in the WHEEL file of an unpacked wheel."""
    _, unknown_fields = parse_email((dist_info(folder) / "WHEEL").read_bytes())
    return [line.strip() for line in unknown_fields.get("tag", [])]


def set_header(path: Path, name: str, values: list[str]) -> None:
    """Replace every line of one header, in place, and change nothing else."""
    text = path.read_bytes().decode("utf-8", "surrogateescape")
    head, *body = re.split(r"(?<=\n)(?=\r?\n)", text, maxsplit=1)
    fields = re.split(r"(?<=\n)(?=\S)", head if head.endswith("\n") else f"{head}\n")
    ours = [field.lower().startswith(f"{name.lower()}:") for field in fields]
    at = ours.index(True) if any(ours) else len(fields)
    fields = [field for field, replaced in zip(fields, ours, strict=True) if not replaced]
    fields[at:at] = [f"{name}: {value}\n" for value in values]
    path.write_bytes("".join(fields + body).encode("utf-8", "surrogateescape"))


def metadata_member(archive: zipfile.ZipFile) -> str:
    pattern = re.compile(r"[^/]+\.dist-info/METADATA")
    members = [member for member in archive.infolist() if pattern.fullmatch(member.filename)]
    if len(members) != 1 or members[0].file_size > _LARGEST_METADATA:
        raise ValueError("it needs exactly one METADATA file, of at most 16 MiB")
    return members[0].filename


def requirements(wheel: Path) -> str:
    """What a wheel requires, as a requirements file."""
    with zipfile.ZipFile(wheel) as archive:
        lines = _parse_metadata(archive.read(metadata_member(archive))).get("requires_dist", [])
    return "".join(f"{line}\n" for line in lines)


def record_hash(path: Path, algorithm: str = "sha256") -> str:
    return as_recorded(file_digest(path, algorithm), algorithm)


def as_recorded(digest: bytes, algorithm: str = "sha256") -> str:
    """A digest in the form of RECORD."""
    return f"{algorithm}={base64.urlsafe_b64encode(digest).decode().rstrip('=')}"


def rename(folder: Path, file_name: str, label: str, platform: str | None) -> str:
    """Write the label and the platform tag wherever the wheel states them. Return its new name."""
    try:
        name, named_version, build, tags = parse_wheel_filename(file_name)
        stated_version = Version(metadata(folder).get("version", ""))
    except ValueError as error:
        raise WheelError(f"pip would refuse this wheel: {error}") from error
    info = dist_info(folder)
    version = add_label(stated_version if stated_version.local else named_version, label)
    set_header(info / "METADATA", "Version", [version])
    if platform:
        tags = frozenset(Tag(tag.interpreter, tag.abi, platform) for tag in tags)
        set_header(info / "WHEEL", "Tag", sorted(map(str, tags)))
    stem = f"{name.replace('-', '_')}-{version}"
    for path in (info, info.with_suffix(".data")):
        if path.exists():
            path.rename(folder / f"{stem}{path.suffix}")
    build_tag = ["".join(map(str, build))] if build else []
    return "-".join([stem, *build_tag, compressed(tags)]) + ".whl"


def compressed(tags: Iterable[Tag]) -> str:
    """Tags as a file name has them, such as `py2.py3-none-any`."""
    columns = zip(*((tag.interpreter, tag.abi, tag.platform) for tag in tags), strict=True)
    return "-".join(".".join(sorted(set(column))) for column in columns)
