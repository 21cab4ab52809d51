"""The tools that do not depend on the target's Python. Only the standard library is here yet."""

import os
import platform
import re
import shutil
import sys
import tempfile
from pathlib import Path

from .common import BIN, HOME, json_setting, output, run, setting, write_script
from .network import CA_BUNDLE, NETWORK_HINT, download, online, source, uv_install

CCACHE = HOME / "ccache" / "ccache"
TOOLS_PYTHON = HOME / "venv" / "bin" / "python"
RUST = HOME / "rust"

# Older ones do not know the options that CMake and torch give nvcc, and then cache nothing.
_OLDEST_CCACHE = (4, 12, 3)


def install_tools() -> None:
    uv, *others = setting("VBUILD_TOOLS").split()
    pip = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check", "--no-cache-dir"]
    run(
        [*pip, "--no-deps", "--target", HOME / "uv", uv],
        f"could not install {uv}\n{NETWORK_HINT}",
        env={**online(), "PIP_ROOT_USER_ACTION": "ignore"},
    )
    BIN.mkdir(exist_ok=True)
    (BIN / "uv").symlink_to(HOME / "uv" / "bin" / "uv")
    make_venv(Path(sys.executable), HOME / "venv")
    uv_install("vbuild's tools", [*others, "pyproject-hooks"], "--no-cache", python=TOOLS_PYTHON)
    for tool in ("auditwheel", "patchelf"):
        (BIN / tool).symlink_to(TOOLS_PYTHON.with_name(tool))
    (site,) = (HOME / "venv").glob("lib/*/site-packages")
    (site / "steps.pth").write_text(f"{HOME}\n")
    run([TOOLS_PYTHON, "-m", "compileall", "-q", HOME / "steps"], "could not compile the steps")
    write_script(BIN / "vbuild-step", f'exec {TOOLS_PYTHON} -I -m steps "$@"')
    _install_ccache()


def make_venv(python: Path, folder: Path) -> None:
    run([BIN / "uv", "venv", "-q", "--no-cache", "--python", python, folder], "uv venv failed")
    # manylinux ships no bytecode, and what a later step compiles is thrown away with its layer.
    stdlib = output(python, "-c", "import sysconfig; print(sysconfig.get_path('stdlib'))") or "."
    unused = r"/(tests?|site-packages|idlelib|lib2to3|tkinter|turtledemo|pydoc_data|encodings)/"
    output(python, "-m", "compileall", "-q", "-j0", "-x", unused, stdlib)


def _install_ccache() -> None:
    CCACHE.parent.mkdir()
    own = shutil.which("ccache")
    found = re.search(r"\d+(\.\d+)+", (own and output(own, "--version")) or "")
    if own and found and tuple(map(int, found[0].split("."))) >= _OLDEST_CCACHE:
        print(f"Using the image's ccache {found[0]}")
        CCACHE.symlink_to(own)
        return
    version = setting("VBUILD_CCACHE_VERSION")
    name = f"ccache-{version}-linux-{platform.machine()}-musl-static.tar.gz"
    pinned = f"https://github.com/ccache/ccache/releases/download/v{version}/{name}"
    url, sha256 = source("VBUILD_CCACHE_URL", pinned, setting("VBUILD_CCACHE_SHA256"))
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, name)
        download(url, sha256, archive, "VBUILD_CCACHE_URL")
        unpack = ["tar", "--no-same-owner", "--strip-components=1", "-C", str(CCACHE.parent)]
        run([*unpack, "-xf", archive], f"{url} is not a tar archive")
    run([CCACHE, "--print-version"], f"{url} holds no ccache that runs here")


def install_system_packages() -> None:
    if packages := json_setting("VBUILD_SYSTEM_PACKAGES", []):
        dnf_install(packages, "system_packages")


def dnf_install(packages: list[str], key: str) -> None:
    options = ["--setopt=keepcache=True", "--setopt=install_weak_deps=False"]
    if CA_BUNDLE.is_file():
        options.append(f"--setopt=sslcacert={CA_BUNDLE}")
    run(
        ["dnf", "install", "-y", *options, *packages],
        f'dnf could not install {" ".join(packages)}\nCheck the names in "{key}". {NETWORK_HINT}',
        env=online(),
    )


def install_rust() -> None:
    version = setting("VBUILD_RUST_VERSION")
    if not version or output("cargo", "--version"):
        return
    rustup, sha256 = setting("VBUILD_RUSTUP").split()
    server, sha256 = source("VBUILD_RUST_URL", "https://static.rust-lang.org", sha256)
    host = f"{platform.machine()}-unknown-linux-gnu"
    homes = {"RUSTUP_HOME": str(RUST / "rustup"), "CARGO_HOME": str(RUST / "cargo")}
    with tempfile.TemporaryDirectory() as folder:
        installer = Path(folder, "rustup-init")
        url = f"{server}/rustup/archive/{rustup}/{host}/rustup-init"
        download(url, sha256, installer, "VBUILD_RUST_URL")
        installer.chmod(0o755)
        run(
            [
                installer,
                "-y",
                "--no-modify-path",
                "--profile=minimal",
                f"--default-toolchain={version}",
            ],
            f'could not install Rust {version}\nCheck "tools.rust". {NETWORK_HINT}',
            env={**online(), **homes, "RUSTUP_DIST_SERVER": server},
        )


def with_rust(env: dict[str, str]) -> dict[str, str]:
    """The environment with our Rust in it, if one was installed."""
    if not RUST.exists():
        return env
    server, _ = source("VBUILD_RUST_URL", "https://static.rust-lang.org", "")
    return {
        **env,
        "RUSTUP_HOME": str(RUST / "rustup"),
        "RUSTUP_DIST_SERVER": server,
        "PATH": f"{RUST / 'cargo' / 'bin'}{os.pathsep}{env['PATH']}",
    }
