"""CUDA toolkits, laid out as NVIDIA's installer does."""

import re
from pathlib import Path

from .. import conda
from ..parts import Layer
from ..shell import link, prune, remove, write

_TARGET = "targets/x86_64-linux"
# torch's CUDA headers include these libraries' headers. The libraries themselves are too large.
_HEADERS = ["libcublas-dev", "libcusolver-dev", "libcusparse-dev"]


def _toolkit(root: Path, release: str) -> None:
    packages = ["cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cudart-static", "cuda-cuobjdump"]
    # nvJPEG is the smallest of the toolkit's libraries that has a wheel on PyPI.
    packages += ["cuda-driver-dev", "libnvjpeg-dev", f"cuda-version={release}"]
    home = conda.install(root, f"/usr/local/cuda-{release}", *packages)
    headers = conda.fetch(*_HEADERS, f"cuda-version={release}") / _TARGET / "include"
    for header in headers.iterdir():
        header.rename(home / _TARGET / "include" / header.name)

    remove(*(path for path in home.iterdir() if path.name not in ("bin", "nvvm", "targets")))
    prune(home / _TARGET, "bin", "nvvm", "lib/libnvptxcompiler_static.a")
    link(home / "include", f"{_TARGET}/include")
    link(home / "lib64", f"{_TARGET}/lib")
    link(root / "usr/local/cuda", f"/usr/local/cuda-{release}")

    # conda's profile takes the target folder for the toolkit's top; NVIDIA's takes `home`.
    profile = home / "bin/nvcc.profile"
    text = profile.read_text().replace("$(_HERE_)/../$(_TARGET_DIR_)", "$(_HERE_)/..")
    text = re.sub(r"\$\(TOP\)/(include|lib)\b", rf"$(TOP)/{_TARGET}/\1", text)
    write(profile, re.sub(r"(?m)^PATH .*", "PATH += $(CICC_PATH):$(_HERE_):", text))


def _cublas(root: Path, release: str) -> None:
    prefix = conda.fetch("libcublas", "libcublas-dev", f"cuda-version={release}")
    (folder := root / f"usr/local/cuda-{release}" / _TARGET / "lib").mkdir(parents=True)
    for library in prefix.glob(f"{_TARGET}/lib/libcublas*.so*"):
        library.rename(folder / library.name)


TOOLKITS = {release: Layer(f"cuda-{release}", _toolkit, release) for release in ("12.9", "13.0")}
CUBLAS = Layer("cublas", _cublas, "12.9")
