"""Which wheels are meant for PyPI, and which files it would refuse.

The rules are those of PyPI's upload code, `warehouse/forklift`, as far as a file alone shows them.
"""

import re
import tarfile
import zipfile
from collections.abc import Iterator
from email.utils import getaddresses
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from vbuild.common.wheelcheck.archive import metadata_member
from vbuild.core.errors import BuildError
from vbuild.core.manifest import Manifest
from vbuild.core.plan import Target

if TYPE_CHECKING:
    from packaging.metadata import Metadata

NOT_FOR_PYPI = 'If nothing is meant for PyPI, set "ci": {"pypi": false}.'
_MIB = 2**20
_PLATFORM = re.compile(r"any|(many|musl)linux(_\d+_\d+|1|2010|2014)_\w+")
_LONGEST_SUMMARY, _LONGEST_URL_LABEL = 512, 32
# PyPI takes an archive that unpacks to more than both of these for a zip bomb.
_BOMB_BYTES, _BOMB_RATIO = 64 * _MIB, 50
_HAS_DATA_DESCRIPTOR = 0x8


def is_for_pypi(manifest: Manifest, target: Target) -> bool:
    """Whether the manifest turns the target's label off.

    A secondary package must do so itself: it may be someone else's, and inherits the setting.
    """
    is_own_choice = not target.package or target.variant.package_states("wheel", "label")
    return manifest.document.ci.pypi and target.makes_wheel and not target.label and is_own_choice


def check_file(path: Path, manifest: Manifest, *, may_be_local: bool = False) -> None:
    """Raise if PyPI would refuse a wheel or an sdist.

    `may_be_local` accepts the local version that a commit between two releases has.
    """
    reasons = list(_refusals(path, manifest.document.ci.pypi_limit_mb, may_be_local))
    if reasons:
        message = "\n  ".join([f"PyPI would refuse {path.name}:", *reasons])
        raise BuildError(message, hint=NOT_FOR_PYPI)


def _refusals(path: Path, limit_mb: float, may_be_local: bool) -> Iterator[str]:
    # Rendering needs none of this, and its imports are slow.
    from packaging.metadata import Metadata, parse_email

    if (size := path.stat().st_size / _MIB) > limit_mb:
        yield (
            f"it has {size:.1f} MiB, and the limit is {limit_mb:g}. If PyPI has raised yours, set "
            '"ci.pypi_limit_mb".'
        )
    is_wheel = path.suffix == ".whl"
    text, licenses = _read_wheel(path) if is_wheel else _read_sdist(path)
    yield from _archive_refusals(path) if is_wheel else ()
    fields, unparsed = parse_email(text)
    # setuptools wrote this field before it was standard. twine leaves it out of such an upload.
    if fields.get("metadata_version", "") < "2.4":
        fields.pop("license_files", None)
    yield from (f"its metadata has a field that is not valid: {name}" for name in unparsed)
    try:
        metadata = Metadata.from_raw(fields)
    # This is an ExceptionGroup, which Python 3.10 has no name for.
    except Exception as group:
        yield from (
            f"its metadata is not valid: {e}" for e in getattr(group, "exceptions", [group])
        )
        return
    version = metadata.version
    if version.local and not may_be_local:
        yield f"its version has the local part +{version.local}."
    start = f"{canonicalize_name(metadata.name).replace('-', '_')}-"
    if not (path.name.startswith(start) if is_wheel else path.name == f"{start}{version}.tar.gz"):
        yield f"its name must start with {start}{version}. Use a newer release of the backend."
    for name in {*(metadata.license_files or ())} - licenses:
        yield f"it lacks its License-File {name}."
    yield from _metadata_refusals(metadata)


def _read_wheel(path: Path) -> tuple[bytes, set[str]]:
    """Return the metadata, and the names that a License-File may have."""
    with zipfile.ZipFile(path) as wheel:
        names, member = wheel.namelist(), metadata_member(wheel)
        inside = member.removesuffix("METADATA") + "licenses/"
        licenses = {name.removeprefix(inside) for name in names if name.startswith(inside)}
        return wheel.read(member), licenses


def _read_sdist(path: Path) -> tuple[bytes, set[str]]:
    try:
        with tarfile.open(path) as archive:
            names = {member.name.partition("/")[2]: member for member in archive}
            content = archive.extractfile(names["PKG-INFO"])
            return content.read() if content else b"", set(names)
    except (tarfile.TarError, EOFError, KeyError) as error:
        message = f"PyPI would refuse {path.name}: it is not an archive with a PKG-INFO"
        raise BuildError(message, hint="Make it with `vbuild build --sdist`.") from error


def _archive_refusals(path: Path) -> Iterator[str]:
    for platform in sorted({tag.platform for tag in parse_wheel_filename(path.name)[3]}):
        if "linux" in platform and not _PLATFORM.fullmatch(platform):
            yield f"its platform tag is {platform}, and not a manylinux tag."
    with zipfile.ZipFile(path) as wheel:
        members = wheel.infolist()
    if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
        yield "its members must be stored or deflated."
    if any(member.comment or member.flag_bits & _HAS_DATA_DESCRIPTOR for member in members):
        yield "its members must have no comments or data descriptors."
    unpacked = sum(member.file_size for member in members)
    if unpacked > max(_BOMB_BYTES, _BOMB_RATIO * path.stat().st_size):
        yield f"it unpacks to over {_BOMB_RATIO} times its size."


def _metadata_refusals(metadata: "Metadata") -> Iterator[str]:
    from readme_renderer import rst
    from trove_classifiers import classifiers

    requirements: list[Requirement] = metadata.requires_dist or []
    for requirement in (requirement for requirement in requirements if requirement.url):
        yield f"it requires {requirement.name} by a direct URL. Require a release of it, by name."
    for name in (name for name in metadata.classifiers or () if name not in classifiers):
        yield f'it has the classifier "{name}". If that is new, upgrade trove-classifiers.'
    if len(metadata.summary or "") > _LONGEST_SUMMARY:
        yield f"its summary has over {_LONGEST_SUMMARY} characters."
    if metadata.license and metadata.license_expression:
        yield "it has both License and License-Expression."
    urls = metadata.project_urls or {}
    for label in (label for label in urls if not 0 < len(label) <= _LONGEST_URL_LABEL):
        yield f'the label "{label}" of a URL must have 1 to {_LONGEST_URL_LABEL} characters.'
    for url in (*urls.values(), metadata.home_page, metadata.download_url):
        if url and url != "UNKNOWN" and not _is_web_address(url):
            yield f'"{url}" is not an http or https URL.'
    fields = (metadata.author_email, metadata.maintainer_email)
    for _, address in getaddresses([field for field in fields if field and field != "UNKNOWN"]):
        if not re.fullmatch(r"[^@\s]+@[^@\s]+\.[^@\s]+", address):
            yield f'"{address}" is not an email address.'
    # Of the kinds of description, only reStructuredText can fail to render. It is the default.
    is_rst = (metadata.description_content_type or "text/x-rst").startswith("text/x-rst")
    if is_rst and (metadata.description or "").strip():
        said = StringIO()
        if rst.render(metadata.description or "", stream=said) is None:
            why = said.getvalue().partition("\n")[0].replace("<string>:", "line ")
            yield f"its description is not valid reStructuredText: {why}"


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname)
