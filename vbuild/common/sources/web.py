"""Read from a server, with the user's logins, certificates and proxies."""

import base64
import netrc
import ssl
import urllib.request
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from http.client import HTTPException
from typing import IO
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit

from vbuild.common.sources import SourceError

PYPI = "https://pypi.org/simple"
LOG_IN = "For a login, have it in ~/.netrc or the file of $NETRC, or build with --secret id=netrc."
_SECONDS, _BLOCK = 60, 2**20


class NotFoundError(SourceError):
    pass


@dataclass(frozen=True)
class Network:
    indexes: Sequence[str] = (PYPI,)
    """In the order in which they are searched."""
    netrc: str | None = None
    ca_bundle: str | None = None
    git_variables: Mapping[str, str] = field(default_factory=dict)


def read_netrc(file: str) -> netrc.netrc:
    try:
        return netrc.netrc(file)
    except netrc.NetrcParseError:
        # Its message may quote a password.
        hint = "Check ~/.netrc or the file of $NETRC, and that of --secret id=netrc."
        raise SourceError("a netrc file cannot be parsed", hint) from None


class _Login(urllib.request.BaseHandler):
    """Gives each request, a redirected one too, the login for its own host and no other."""

    def __init__(self, file: str | None, index: str) -> None:
        self._file, self._index = file, urlsplit(index)

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        index, login = self._index, None
        if index.username and index.netloc.endswith(f"@{request.host}"):
            login = unquote(f"{index.username}:{index.password or ''}")
        elif self._file:
            entry = read_netrc(self._file).authenticators(urlsplit(request.full_url).hostname or "")
            login = entry and f"{entry[0]}:{entry[2]}"
        if login:
            encoded = base64.b64encode(login.encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {encoded}")
        return request

    https_request = http_request


def without_login(url: str) -> str:
    login, at, _ = urlsplit(url).netloc.rpartition("@")
    return url.replace(login + at, "", 1)


def download(url: str, into: IO[bytes], limit_mb: int, network: Network, index: str = "") -> str:
    """Return the URL that answered. `index` is the one that has led here, with any login."""
    url = without_login(url)
    request = urllib.request.Request(
        url, headers={"Accept": "text/html, */*", "User-Agent": "vbuild"}
    )
    try:
        https = urllib.request.HTTPSHandler(
            context=ssl.create_default_context(cafile=network.ca_bundle)
        )
        opener = urllib.request.build_opener(https, _Login(network.netrc, index))
        with opener.open(request, timeout=_SECONDS) as answer:
            stated = int(answer.headers.get("Content-Length", 0))
            while max(stated, into.tell()) <= limit_mb * 2**20 and (block := answer.read(_BLOCK)):
                into.write(block)
    except (OSError, HTTPException, ValueError) as error:
        # PyTorch's index answers 403 for a name that it does not have.
        is_torchs = (urlsplit(url).hostname or "").endswith(".pytorch.org")
        absent = HTTPStatus.NOT_FOUND, *([HTTPStatus.FORBIDDEN] if is_torchs else [])
        is_absent = isinstance(error, HTTPError) and error.code in absent
        raise (NotFoundError if is_absent else SourceError)(
            f"could not download {url}: {getattr(error, 'reason', error)}",
            f"Check the URL. {LOG_IN} For a company's certificates, see --ca-bundle.",
        ) from error
    if max(stated, into.tell()) > limit_mb * 2**20:
        raise SourceError(f"{url} is over the limit of {limit_mb} MiB", "Check the URL.")
    if into.tell() < stated:
        raise SourceError(f"the download of {url} broke off", "Try again.")
    return str(answer.url)
