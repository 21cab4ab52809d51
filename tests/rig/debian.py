"""Packages and root file systems from the host's Debian mirror."""

import platform
import shutil
import threading
from pathlib import Path

from .parts import scratch
from .shell import RigError, run, say, write

# Debian 13. Its Docker is new enough, and runs on Debian 12 too.
SUITE = "trixie"
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"

# The host's apt allows one writer.
_lock = threading.Lock()


def host_suite() -> str:
    release = platform.freedesktop_os_release()
    if release["ID"] != "debian":
        raise RigError("no Docker engine answers, and the rig can make its own only on Debian")
    return release.get("VERSION_CODENAME", SUITE)


def mirror() -> str:
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Identifier: Packages"]
    query += ["Origin: Debian", f"Codename: {host_suite()}"]
    with _lock:
        if not run(*query).strip():
            run("apt-get", "update")
        found = run(*query).split()
    if not found:
        raise RigError(f"apt has no source for Debian {host_suite()}: add one and try again")
    return found[0]


def unpack(folder: Path, suite: str, *packages: str) -> None:
    """Unpack packages without their dependencies, and without touching the host's apt."""
    work = scratch()
    write(work / "sources.list", _source(suite) + "\n")
    (work / "lists/partial").mkdir(parents=True)
    apt = [
        "apt-get",
        f"-oDir::Etc::SourceList={work}/sources.list",
        "-oDir::Etc::SourceParts=-",
        f"-oDir::State::Lists={work}/lists",
        f"-oDir::Cache={work}",
        "-oAPT::Sandbox::User=root",
        "-oAcquire::Retries=3",
    ]
    run(*apt, "update", "--error-on=any")
    run(*apt, "download", *packages, cwd=work)
    for package in work.glob("*.deb"):
        run("dpkg", "--extract", package, folder)


def bootstrap(root: Path, variant: str, *packages: str) -> None:
    """Install a Debian system in `root`, without documentation."""
    _require("mmdebstrap")
    options = [f"--variant={variant}", *(f"--include={package}" for package in packages)]
    options += [
        f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "info", "locale", "man")
    ]
    options += ["--dpkgopt=force-unsafe-io", '--aptopt=Acquire::Retries "3"']
    # In a mount namespace, a killed run cannot leave the host's /dev mounted under `root`.
    run("unshare", "--mount", "mmdebstrap", "--mode=root", *options, SUITE, root, _source(SUITE))


def _source(suite: str) -> str:
    return f"deb [signed-by={_KEYRING}] {mirror()} {suite} main"


def _require(program: str) -> None:
    with _lock:
        if not shutil.which(program):
            say(f"installing {program} with apt-get")
            run("apt-get", "update")
            install = ["apt-get", "install", "--yes", "--no-install-recommends", program]
            run(*install, env={"DEBIAN_FRONTEND": "noninteractive"})
