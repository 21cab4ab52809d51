"""What the file server offers in place of the sites that vbuild downloads tools from."""

from . import servers
from .parts import Part
from .recipes.ccache import CCACHE
from .shell import link


def parts() -> list[Part]:
    return [CCACHE]


def publish() -> dict[str, str]:
    """Put the downloads on the file server, and return the variables that lead vbuild to them."""
    link(servers.WEB_ROOT / "ccache.tar.gz", CCACHE.path / "ccache.tar.gz")
    return {"VBUILD_CCACHE_URL": _url("ccache.tar.gz") + _checksum(CCACHE)}


def _url(path: str) -> str:
    return f"http://{servers.address('files')}/{path}"


def _checksum(part: Part) -> str:
    return "#sha256=" + (part.path / "digest").read_text()
