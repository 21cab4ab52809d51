"""Check that torchvision and torch's other companions were built for torch's own CUDA release.

PyPI has each of them for one release only, and its version there does not say which.
"""

from __future__ import annotations

import mmap
import re
from pathlib import Path

from vbuild.container.reporting import StepError

_COMPANIONS = ("torchvision", "torchaudio", "torchcodec", "xformers")
# A label, as in `+cu128`; `cuda = '12.8'`; and CUDA's own number, as 12080 or in xformers 1208.
_STATED = (
    re.compile(r"\+cu(\d\d)(\d)\b"),
    re.compile(r"""\bcuda\b[^=\n]*=\s*['"](\d+)\.(\d+)"""),
    re.compile(r"""\bcuda"?\s*[=:]\s*(\d\d)0(\d)0?\b"""),
)


def check_companions(site: Path) -> None:
    if not (site / "torch" / "version.py").is_file():
        return
    of_torch = cuda_release(site, "torch")
    for name in _COMPANIONS:
        own = cuda_release(site, name) or _linked_release(site / name)
        if own and own != of_torch[: len(own)]:
            wanted = f"CUDA {'.'.join(of_torch)}" if of_torch else "CPUs only"
            raise StepError(
                f"{name} was built for CUDA {'.'.join(own)}, but torch for {wanted}\n"
                f"torch's index lacks that release of {name}. Require one that it has, or change "
                '"torch" or "torch_index_url".'
            )


def cuda_release(site: Path, name: str) -> tuple[str, ...]:
    """Return the CUDA release that an installed package states, such as ("12", "8"), or ()."""
    files = (site / name / file for file in ("version.py", "cpp_lib.json"))
    texts = [path.read_text("utf-8", "replace") for path in files if path.is_file()]
    texts += [path.name for path in site.glob(f"{name}-*.dist-info")]
    matches = (pattern.search(text) for text in texts for pattern in _STATED)
    return next((found.groups() for found in matches if found), ())


def _linked_release(package: Path) -> tuple[str, ...]:
    """Return the major release of the CUDA runtime that a package's libraries need, or ()."""
    for path in sorted(package.rglob("*.so")):
        if path.stat().st_size:
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
                if found := re.search(rb"\0libcudart(?:[-.][0-9a-f]{8})?\.so\.(\d+)", data):
                    return (found[1].decode(),)
    return ()
