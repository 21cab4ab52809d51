"""Get a source's files, and say what it has turned out to be."""

from pathlib import Path

from packaging.specifiers import SpecifierSet

from vbuild.common.protocol.files import file_digest
from vbuild.common.sources import REFRESH, SHA256, Pin, SourceError
from vbuild.common.sources.archives import unpack
from vbuild.common.sources.git import clone
from vbuild.common.sources.index import find_sdist
from vbuild.common.sources.spec import Spec
from vbuild.common.sources.web import Network, download

_ARCHIVE_MB = 4096


def fetch(spec: Spec, locked: Pin | None, scratch: Path, network: Network) -> tuple[Pin, Path]:
    """Return the pin, and the top of the sources, which is inside the empty folder `scratch`."""
    if spec.is_git:
        return clone(spec.url, spec.revision, locked, scratch / "tree", network), scratch / "tree"

    url, stated, index, version = spec.url, spec.sha256, "", ""
    if not url:
        versions = SpecifierSet(f"=={locked.version}") if locked else spec.versions
        number, url, stated, _, index = find_sdist(spec.name, versions, network)
        version = str(number)
    with (archive := scratch / "archive").open("wb") as file:
        download(url, file, _ARCHIVE_MB, network, index)
    digest = file_digest(archive).hex()
    if stated and stated != digest:
        message = f"its archive has the SHA-256 {digest}, but its URL says {stated}"
        raise SourceError(message, "Try again. If it stays so, the file has been replaced.")
    if locked and locked.content != SHA256 + digest:
        raise SourceError(
            f"its archive has the SHA-256 {digest}, which is not the pinned one", REFRESH
        )
    return Pin(SHA256 + digest, version), unpack(archive, scratch / "tree")
