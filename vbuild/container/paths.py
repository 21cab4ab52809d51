"""Where things are in a container. templates/base.j2 puts them there."""

from __future__ import annotations

import shutil
from pathlib import Path

HOME = Path("/opt/vbuild")
BIN = HOME / "bin"
CCACHE = HOME / "ccache" / "ccache"
RUST = HOME / "rust"
VENV = Path("/opt/venv")
PYTHON = VENV / "bin" / "python"
# This is not directly under /, because BuildKit walks a folder's parent to hash the folder, and
# that would be the whole image.
OUT = Path("/vbuild/out")
SOURCE = Path("/source")
# What `vbuild build` says about the git checkout. A plain Docker build has none.
CHECKOUT = Path("/checkout")
# The compile step's folders: a target's cache mount, and a folder that lasts for one build.
BUILD_ROOT = Path("/build")
SCRATCH = Path("/tmp/vbuild")
# The backend's wheel. It is removed before BuildKit would hash it and write it to the disk.
BUILT = SCRATCH / "wheel"
# It holds the .git folder of each of the checkout's repositories, under a number.
GIT_FOLDERS = SCRATCH / "git"
RECORDS = Path("/cache/records")
COMPILER_CACHE = Path("/cache/ccache")
# All builds on the builder share this mount.
SLOTS = Path("/cache/slots")


def site_packages() -> Path:
    (folder,) = VENV.glob("lib/*/site-packages")
    return folder


def installed_packages() -> dict[str, str]:
    """The version of each distribution in /opt/venv, by its name in lower case."""
    names = sorted(path.stem for path in site_packages().glob("*.dist-info"))
    return dict(name.lower().rpartition("-")[::2] for name in names)


def nvcc() -> Path:
    return Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc")


def toolkit_libraries() -> Path:
    return nvcc().resolve().parent.parent / "lib64"


def driver_stubs() -> Path:
    """The toolkit's stand-ins for the GPU driver's libraries."""
    return toolkit_libraries() / "stubs"
