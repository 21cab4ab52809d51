"""The wheel as a step has installed it, and what loading it in a container takes."""

from __future__ import annotations

import csv
import os
from pathlib import Path

from vbuild.common import loading
from vbuild.container.paths import PYTHON, site_packages
from vbuild.container.reporting import StepError

DRIVER_LIBS = ("libcuda.so", "libnvidia-ml.so")
PROBE = (str(PYTHON), "-I", "-B", str(loading.PROBE_FILE))


def installed_files(wheel_name: str) -> tuple[Path, list[str]]:
    """Return site-packages and the wheel's files in it. Raise if another version is installed."""
    name, version = wheel_name.split("-")[:2]
    site = site_packages()
    record = site / f"{name}-{version}.dist-info" / "RECORD"
    if not record.exists():
        raise StepError(f"{name} {version} was built, but is not the version that is installed")
    return site, [row[0] for row in csv.reader(record.read_text("utf-8").splitlines())]


def with_stub_driver(folder: Path, stubs: Path | None) -> dict[str, str]:
    """Return an environment in which the CUDA toolkit's stubs replace the GPU driver."""
    folder.mkdir()
    for name in DRIVER_LIBS:
        if stubs and (stubs / name).exists():
            (folder / f"{name}.1").symlink_to(stubs / name)
    # An empty entry, as PyTorch's builder has, would make the loader search the current folder.
    paths = filter(None, [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), str(folder)])
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(paths)}
