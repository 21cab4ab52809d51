"""Packages from conda-forge."""

import shutil
import threading
from pathlib import Path

from .parts import scratch
from .shell import RigError, remove, run
from .state import SCRATCH

# All installs share one package cache.
_lock = threading.Lock()


def require_micromamba() -> None:
    if not shutil.which("micromamba"):
        raise RigError(
            "micromamba is not on PATH. With no Docker engine running, the tests make their images "
            "from conda-forge packages. Install micromamba, or start Docker, and try again."
        )


def install(root: Path, prefix: str, *specs: str, deps: bool = True) -> Path:
    """Install packages under `root`, to work at `prefix` once `root` is an image's root."""
    require_micromamba()
    folder = root / prefix.lstrip("/")
    folder.parent.mkdir(parents=True, exist_ok=True)
    options = ["--yes", "--quiet", "--override-channels", "--channel=conda-forge"]
    # A hard link into the package cache would change with each later install, while tar reads it.
    options += [f"--prefix={folder}", f"--relocate-prefix={prefix}", "--always-copy"]
    if not deps:
        options.append("--no-deps")
    env = {
        "MAMBA_ROOT_PREFIX": str(SCRATCH / "mamba"),
        "CONDA_PKGS_DIRS": str(SCRATCH / "mamba/pkgs"),
        "MAMBA_REGISTER_ENVS": "false",
        # Choose packages that run on manylinux_2_28, whatever the host has.
        "CONDA_OVERRIDE_GLIBC": "2.28",
    }
    with _lock:
        run("micromamba", "create", *options, *specs, env=env)
    remove(folder / "conda-meta")
    return folder


def fetch(*specs: str, deps: bool = False) -> Path:
    """Install packages in a throwaway folder, to pick files from."""
    return install(scratch(), "/usr", *specs, deps=deps)
