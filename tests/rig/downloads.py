"""What the file server offers in place of the sites that vbuild downloads tools from."""

from . import servers
from .parts import Part
from .recipes import rust, uv_python
from .recipes.ccache import CCACHE
from .shell import link


def parts() -> list[Part]:
    return [rust.server(_url("rust")), uv_python.server(_url("python")), CCACHE]


def publish() -> dict[str, str]:
    """Put the downloads on the file server, and return the variables that lead vbuild to them."""
    toolchain, interpreters, ccache = parts()
    link(servers.WEB_ROOT / "ccache.tar.gz", ccache.path / "ccache.tar.gz")
    link(servers.WEB_ROOT / "rust", toolchain.path / "site")
    link(servers.WEB_ROOT / "python", interpreters.path)
    return {
        "VBUILD_CCACHE_URL": _url("ccache.tar.gz") + _checksum(ccache),
        "VBUILD_RUST_URL": _url("rust") + _checksum(toolchain),
        "VBUILD_PYTHON_URL": _url("python/downloads.json"),
    }


def _url(path: str) -> str:
    return f"http://{servers.address('files')}/{path}"


def _checksum(part: Part) -> str:
    return "#sha256=" + (part.path / "digest").read_text()
