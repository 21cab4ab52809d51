"""Load an installed package's compiled modules, each in a process of its own."""

from __future__ import annotations

import csv
import mmap
import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from vbuild.container.paths import PYTHON, site_packages
from vbuild.container.reporting import StepError
from vbuild.protocol.settings import EVERY_COMPILED_MODULE

DRIVER_LIBS = ("libcuda.so", "libnvidia-ml.so")
_IMPORT = "import importlib, sys; importlib.import_module(sys.argv[1])"
_DLOPEN = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"


def installed_files(wheel_name: str) -> tuple[Path, list[str]]:
    """site-packages, and the files in it that belong to the wheel, in exactly its version."""
    name, version = wheel_name.split("-")[:2]
    site = site_packages()
    record = site / f"{name}-{version}.dist-info" / "RECORD"
    if not record.exists():
        raise StepError(f"{name} {version} was built, but is not the version that is installed")
    rows = csv.reader(record.read_text("utf-8").splitlines())
    return site, [row[0] for row in rows if not row[0].startswith("..")]


def libraries(site: Path, files: list[str]) -> Iterator[str]:
    for name in files:
        if re.search(r"\.so(\.[\d.]+)?$", name):
            with (site / name).open("rb") as file:
                if file.read(4) == b"\x7fELF":
                    yield name


def discover(site: Path, files: list[str]) -> Iterator[tuple[str, str]]:
    """How to load each library: a program, and its argument."""
    for name in libraries(site, files):
        path = site / name
        module = [*Path(name).parent.parts, path.name.partition(".")[0]]
        built_for = re.search(r"\.cpython-(\d+t?)-", path.name)
        other_python = built_for and built_for[1] != re.sub(r"[^\dt]", "", site.parent.name[6:])
        if module[0].endswith(".libs") or other_python:
            continue
        module = module[:-1] if module[-1] == "__init__" else module
        entries = [f"{hook}_{module[-1]}\0".encode() for hook in ("PyInit", "PyModExport")]
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            importable = any(content.find(entry) >= 0 for entry in entries)
        yield (_IMPORT, ".".join(module)) if importable else (_DLOPEN, str(path))


def with_stub_driver(folder: Path, stubs: Path | None) -> dict[str, str]:
    """An environment in which the toolkit's stubs stand in for the GPU driver."""
    folder.mkdir()
    for name in DRIVER_LIBS:
        if stubs and (stubs / name).exists():
            (folder / f"{name}.1").symlink_to(stubs / name)
    paths = filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(folder)])
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(paths)}


def check_loading(
    site: Path,
    files: list[str],
    imports: list[str],
    env: Mapping[str, str],
    user: int | None = None,
) -> None:
    loads = dict.fromkeys(
        load
        for name in imports
        for load in (discover(site, files) if name == EVERY_COMPILED_MODULE else [(_IMPORT, name)])
    )
    # torch loads the libraries that stay outside the wheel.
    first = "import torch; " if (site / "torch" / "version.py").exists() else ""
    for program, what in loads:
        print(f"Loading {what}", flush=True)
        done = subprocess.run(
            [PYTHON, "-I", "-B", "-c", first + program, what],
            env=env,
            cwd="/",
            user=user,
            capture_output=True,
            text=True,
            errors="replace",
        )
        print(done.stdout + done.stderr, end="")
        if done.returncode:
            why = done.stderr.strip().splitlines()[-6:] or [f"exit status {done.returncode}"]
            hint = 'Declare what it needs, or name the modules to load in "test.import".'
            raise StepError("\n".join([f"[import] {what} does not load:", *why, hint]))
