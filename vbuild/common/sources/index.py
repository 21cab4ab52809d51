"""Find a requirement's sdist on the package indexes. pip and uv would run its setup.py for that."""

from collections.abc import Iterable
from contextlib import suppress
from html.parser import HTMLParser
from io import BytesIO
from typing import NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import parse_sdist_filename, parse_wheel_filename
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


class Release(NamedTuple):
    version: Version
    is_pure: bool
    """Whether it has wheels, and none of them is for one platform."""
    is_newest: bool
    """False if a later release needs another Python."""


_Link = dict[str, str | None]


class _Links(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.found: list[_Link] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            self.found.append(dict(attrs))


def find_sdist(name: str, versions: SpecifierSet, network: Network) -> Sdist:
    """As in a build, only the first index that has the name counts."""
    for index in network.indexes:
        try:
            sdists, with_wheels = _files(_links_on(index, name, network), index, name)
        except NotFoundError:
            continue
        is_exact = any(one.operator == "==" and "*" not in one.version for one in versions)
        usable = [sdist for sdist in sdists if is_exact or not sdist.is_yanked]
        wanted = max(
            versions.filter([*(one.version for one in usable), *with_wheels]), default=None
        )
        # An older release than pip would take is no substitute.
        if newest := [sdist for sdist in usable if sdist.version == wanted]:
            return min(newest, key=lambda sdist: not sdist.url.endswith(".tar.gz"))
        others = ", ".join(map(str, sorted({sdist.version for sdist in usable})[-_SHOWN:]))
        release = f"{name} {wanted}" if wanted else f"{name}{versions}"
        cure = f"The newest that have one are {others}. Or" if others else "Please"
        message = f"{without_login(index)} has no source archive of {release}"
        raise SourceError(message, f"{cure} {_FROM_GIT}.")
    searched = " or ".join(map(without_login, network.indexes))
    raise SourceError(f"there is no {name} on {searched}", f"Check its name, or {_FROM_GIT}.")


def release_for(python: str, name: str, versions: SpecifierSet, network: Network) -> Release | None:
    """Return the release that pip would take on that Python."""
    for index in network.indexes:
        with suppress(NotFoundError):
            links = _links_on(index, name, network)
            sdists, with_wheels = _files([one for one in links if _fits(one, python)], index, name)
            if not (newest := _newest(versions, sdists, with_wheels)):
                return None
            is_newest = newest == _newest(versions, *_files(links, index, name))
            return Release(newest, with_wheels.get(newest, False), is_newest)
    return None


def _newest(
    versions: SpecifierSet, sdists: list[Sdist], with_wheels: Iterable[Version]
) -> Version | None:
    known = [*(sdist.version for sdist in sdists if not sdist.is_yanked), *with_wheels]
    return max(versions.filter(known), default=None)


def _fits(link: _Link, python: str) -> bool:
    with suppress(InvalidSpecifier):
        # The bound may name a patch release, as in >=3.9.2.
        wanted = SpecifierSet(link.get("data-requires-python") or "")
        return python in wanted or f"{python}.99" in wanted
    return True


def _links_on(index: str, name: str, network: Network) -> list[_Link]:
    address = download(f"{index.rstrip('/')}/{name}/", page := BytesIO(), _PAGE_MB, network, index)
    links = _Links(page.getvalue().decode(errors="replace")).found
    return [{**link, "href": urljoin(address, link.get("href") or "")} for link in links]


def _files(links: list[_Link], index: str, name: str) -> tuple[list[Sdist], dict[Version, bool]]:
    """Return the sdists, and the releases that have wheels, each with whether all are pure."""
    sdists, with_wheels = [], dict[Version, bool]()
    for link in links:
        url, _, fragment = str(link["href"]).partition("#")
        file = unquote(urlsplit(url).path.rpartition("/")[2])
        is_wheel = file.endswith(".whl")
        try:
            project, version = (parse_wheel_filename if is_wheel else parse_sdist_filename)(file)[
                :2
            ]
        except ValueError:
            continue
        if is_wheel and "data-yanked" not in link:
            with_wheels[version] = with_wheels.get(version, True) and file.endswith("-any.whl")
        elif not is_wheel and project == name and url.startswith(("http://", "https://")):
            sha256 = fragment.removeprefix("sha256=") if fragment.startswith("sha256=") else ""
            sdists.append(Sdist(version, url, sha256.lower(), "data-yanked" in link, index))
    return sdists, with_wheels
