"""A Rust distribution server: rustup, and a channel for each toolchain."""

import re
from pathlib import Path

from .. import conda, debian
from ..parts import Part, scratch
from ..shell import copy, run, sha256, write

# The default of "tools.rust", and what `vbuild init` writes.
_VERSIONS = ("1.90.0", "1.96.0")
_TRIPLE = "x86_64-unknown-linux-gnu"
# Debian's rustup is served under the version that vbuild asks for.
_INSTALLER = f"rustup/archive/1.28.2/{_TRIPLE}/rustup-init"
# The channel's package names, and the components that they hold.
_COMPONENTS = {"rustc": "rustc", "cargo": "cargo", "rust-std": f"rust-std-{_TRIPLE}"}


def server(url: str) -> Part:
    """The files to serve at `url` are in the part's `site`, and rustup's hash is in `digest`."""
    return Part("rust", _server, url)


def _server(folder: Path, url: str) -> None:
    site = folder / "site"
    package = scratch()
    debian.unpack(package, debian.SUITE, "rustup")
    copy(package / "usr/bin/rustup", site / _INSTALLER)
    write(folder / "digest", sha256(site / _INSTALLER))
    (site / "dist").mkdir()
    for version in _VERSIONS:
        _add_toolchain(site, url, version)


def _add_toolchain(site: Path, url: str, version: str) -> None:
    prefix = conda.fetch(f"rust={version}", f"rust-std-{_TRIPLE}={version}")
    archives = {name: _pack(prefix, name, version, site / "dist") for name in _COMPONENTS}
    channel = site / f"dist/channel-rust-{version}.toml"
    write(channel, _channel(url, version, archives))
    write(channel.with_suffix(".toml.sha256"), f"{sha256(channel)}  {channel.name}\n")


def _pack(prefix: Path, package: str, version: str, destination: Path) -> Path:
    """Undo the installation of one component, from the list of files that its installer left."""
    component = _COMPONENTS[package]
    top = scratch() / f"{package}-{version}-{_TRIPLE}"
    installed = (prefix / f"lib/rustlib/manifest-{component}").read_text()
    names = re.findall(r"(?m)^file:.*?/usr/((?:bin|lib|libexec)/.*)", installed)
    assert names, f"conda-forge's rust lists no files for {component}"
    for name in names:
        copy(prefix / name, top / component / name)
    write(top / component / "manifest.in", "".join(f"file:{name}\n" for name in names))
    write(top / "components", f"{component}\n")
    write(top / "rust-installer-version", "3\n")
    archive = destination / f"{top.name}.tar.gz"
    run("tar", "--use-compress-program=gzip -1", "-cf", archive, "-C", top.parent, top.name)
    return archive


def _channel(url: str, version: str, archives: dict[str, Path]) -> str:
    lines = ['manifest-version = "2"', 'date = "2025-09-18"']
    # rustup reads the list of components from the package "rust", but never downloads it.
    for package, archive in {**archives, "rust": archives["rustc"]}.items():
        lines += [f"[pkg.{package}]", f'version = "{version}"']
        lines += [f"[pkg.{package}.target.{_TRIPLE}]", "available = true"]
        lines += [f'url = "{url}/dist/{archive.name}"', f'hash = "{sha256(archive)}"']
    for package in archives:
        lines += [f"[[pkg.rust.target.{_TRIPLE}.components]]"]
        lines += [f'pkg = "{package}"', f'target = "{_TRIPLE}"']
    lines += ["[profiles]", *(f"{name} = {list(archives)}" for name in ("minimal", "default"))]
    return "\n".join(lines) + "\n"
