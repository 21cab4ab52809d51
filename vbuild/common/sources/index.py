"""Find a requirement's sdist on the package indexes. pip and uv would run its setup.py for that."""

from html.parser import HTMLParser
from io import BytesIO
from typing import NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidSdistFilename, parse_sdist_filename
from packaging.version import Version

from vbuild.common.sources import SourceError
from vbuild.common.sources.web import Network, NotFoundError, download, without_login

_PAGE_MB, _SHOWN = 256, 5
_FROM_GIT = 'name its repository, as in "git+https://HOST/NAME@TAG"'


class Sdist(NamedTuple):
    version: Version
    url: str
    sha256: str
    is_yanked: bool
    index_url: str


class _Links(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.found: list[dict[str, str | None]] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            self.found.append(dict(attrs))


def find_sdist(name: str, versions: SpecifierSet, network: Network) -> Sdist:
    """As in a build, only the first index that has the name counts."""
    for index in network.indexes:
        try:
            sdists = _sdists_on(index, name, network)
        except NotFoundError:
            continue
        is_exact = any(one.operator == "==" and "*" not in one.version for one in versions)
        usable = [sdist for sdist in sdists if is_exact or not sdist.is_yanked]
        if fitting := list(versions.filter(sdist.version for sdist in usable)):
            newest = (sdist for sdist in usable if sdist.version == max(fitting))
            return min(newest, key=lambda sdist: not sdist.url.endswith(".tar.gz"))
        others = ", ".join(map(str, sorted({sdist.version for sdist in usable})[-_SHOWN:]))
        raise SourceError(
            f"{without_login(index)} has no source archive of {name}{versions}",
            f"The newest are {others}. Or {_FROM_GIT}." if others else f"Please {_FROM_GIT}.",
        )
    searched = " or ".join(map(without_login, network.indexes))
    raise SourceError(f"there is no {name} on {searched}", f"Check its name, or {_FROM_GIT}.")


def _sdists_on(index: str, name: str, network: Network) -> list[Sdist]:
    address = download(f"{index.rstrip('/')}/{name}/", page := BytesIO(), _PAGE_MB, network, index)
    sdists = []
    for link in _Links(page.getvalue().decode(errors="replace")).found:
        url, _, fragment = urljoin(address, link.get("href") or "").partition("#")
        try:
            project, version = parse_sdist_filename(unquote(urlsplit(url).path.rpartition("/")[2]))
        except InvalidSdistFilename:
            continue
        if project == name and url.startswith(("http://", "https://")):
            sha256 = fragment.removeprefix("sha256=") if fragment.startswith("sha256=") else ""
            sdists.append(Sdist(version, url, sha256.lower(), "data-yanked" in link, index))
    return sdists
