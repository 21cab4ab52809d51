"""Indexes, certificates and downloads, for open and closed networks alike."""

from __future__ import annotations

import hashlib
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from .common import BIN, PYTHON, SECRETS, StepError, run, setting

CA_BUNDLE = SECRETS / "ca-bundle"
NETRC = SECRETS / "netrc"

NETWORK_HINT = (
    "If the network is the cause, see --network, --ca-bundle, --index-url and the proxy variables."
)
_CA_VARIABLES = (
    *("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"),
)


def online() -> dict[str, str]:
    """This step's environment, with every tool told of the indexes and the certificates."""
    env = {**os.environ, "UV_LINK_MODE": "copy", "UV_NO_CONFIG": "1", "UV_NO_PROGRESS": "1"}
    # PyTorch's builder has conda, and CMake looks for libraries beside each folder on PATH.
    env["PATH"] = ":".join(p for p in env["PATH"].split(":") if not p.startswith("/opt/conda/"))
    if CA_BUNDLE.is_file():
        env.update(dict.fromkeys(_CA_VARIABLES, str(CA_BUNDLE)))
    if NETRC.is_file():
        env["NETRC"] = str(NETRC)
    if (SECRETS / "known_hosts").is_file():
        env.setdefault("GIT_SSH_COMMAND", f"ssh -o UserKnownHostsFile={SECRETS / 'known_hosts'}")
    if index := setting("VBUILD_INDEX_URL"):
        env.update(PIP_INDEX_URL=index, UV_DEFAULT_INDEX=index)
    if extra := setting("VBUILD_EXTRA_INDEX_URL"):
        env.update(PIP_EXTRA_INDEX_URL=extra, UV_INDEX=extra)
    return env


def uv_install(
    what: str, requirements: Iterable[str], *options: str | Path, python: Path = PYTHON
) -> None:
    """Install lines of a requirements file. Bytecode is compiled once here, not in each build."""
    text = "\n".join(requirements)
    if text.strip():
        command = [BIN / "uv", "pip", "install", "--python", python, "--compile-bytecode"]
        done = subprocess.run(
            [*map(str, command), *options, "-r", "-"],
            env=online(),
            input=text,
            stderr=subprocess.PIPE,
            text=True,
        )
        print(done.stderr, end="", flush=True)
        if done.returncode:
            why = done.stderr.strip().splitlines()[-12:]
            raise StepError("\n".join([f"could not install {what}:", *why, NETWORK_HINT]))


def download(url: str, sha256: str, path: Path, variable: str) -> None:
    """Fetch a file and verify it. `variable` is the one that names another source."""
    netrc = ["--netrc-file", str(NETRC)] if NETRC.is_file() else []
    run(
        ["curl", "-fsSL", "--retry", "3", *netrc, "--output", path, url],
        f"could not download {url}\nOn a closed network, set {variable} to a mirror.",
        env=online(),
    )
    found = hashlib.sha256(path.read_bytes()).hexdigest()
    if found != sha256.lower():
        raise StepError(
            f"{url} has the SHA-256 {found}, not {sha256}\n"
            f"If it is a build of your own, end {variable} with #sha256=ITS_HASH."
        )


def source(variable: str, url: str, sha256: str) -> tuple[str, str]:
    """A download's URL and hash: the pinned ones, or those of `URL[#sha256=HASH]` in a variable."""
    own_url, _, own_hash = setting(variable).partition("#sha256=")
    return own_url.rstrip("/") or url, own_hash or sha256
