"""Runs at the start of each Python of /opt/venv during the compile. environment.py installs it.

It runs on the wheel's own Python, and needs only the standard library.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType, SimpleNamespace

# Every Python of the build imports this file, and `typing` is slow to import.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_VERSION_VARIABLES = ("SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION")
_VERSION_FILE = "/tmp/vbuild/version"


def _give_version(names: list[str]) -> None:
    """Make these variables hold the version, in this process only.

    In the real environment they would be an input of every command. This way, only a process that
    looks one up reads the file, and so depends on the version.
    """
    environ: Any = type(os.environ)
    original = environ.__getitem__

    def look_up(self: object, name: str) -> Any:
        try:
            return original(self, name)
        except KeyError:
            if name in names:
                with open(_VERSION_FILE) as file:  # noqa: PTH123
                    return file.read()
            raise

    environ.__getitem__ = look_up


def _assume_gpus(cuda: Any, gpus: list[tuple[int, ...]]) -> None:
    """Fake one GPU for each architecture, because some projects build for all that they detect."""

    def properties(device: Any = None) -> SimpleNamespace:
        index = device if isinstance(device, int) else str(device).partition(":")[2] or 0
        major, minor = gpus[int(index)]
        return SimpleNamespace(
            name=f"Assumed GPU sm_{major}{minor}",
            major=major,
            minor=minor,
            total_memory=2**34,
            multi_processor_count=64,
        )

    cuda.is_available = lambda: True
    cuda.device_count = lambda: len(gpus)
    cuda.current_device = lambda: 0
    cuda.get_device_properties = properties
    cuda.get_device_name = lambda device=None: properties(device).name
    cuda.get_device_capability = lambda device=None: (
        properties(device).major,
        properties(device).minor,
    )


def _store_uncompressed(zipfile: Any, folder: str) -> None:
    """Turn off compression for archives in `folder`, where the backend writes the wheel.

    The repair step compresses the wheel later, and only the members that have changed.
    """
    original = zipfile.ZipFile.open

    def open_member(self: Any, name: Any, mode: str = "r", *more: Any, **options: Any) -> Any:
        if (
            mode == "w"
            and isinstance(name, zipfile.ZipInfo)
            and str(self.filename).startswith(f"{folder}/")
        ):
            name.compress_type = zipfile.ZIP_STORED
        return original(self, name, mode, *more, **options)

    zipfile.ZipFile.open = open_member


def _fix_temporary_names() -> None:
    """Draw the same names in each build, because backends pass them to commands.

    A process that is forked from this one draws random names again.
    """
    import tempfile

    tempfile._get_candidate_names().rng.seed(0)  # type: ignore[attr-defined]


class _AfterImport:
    """Patches a module after its import, so that its start-up code sees the real machine."""

    def __init__(self, name: str, change: Callable[[ModuleType], None]) -> None:
        self._name, self._change = name, change

    def find_spec(self, name: str, path: Any = None, _: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == self._name else None
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_change(module: ModuleType) -> None:
                execute(module)
                self._change(module)

            loader.exec_module = execute_and_change
        return spec


def start() -> None:
    if project := os.environ.get("VBUILD_VERSIONED_NAME"):
        # Not every tool knows the project's name. Another project must not get its version.
        is_ours = os.environ.get("VBUILD_VERSIONED_FOLDER") == os.path.realpath(".")
        general = _VERSION_VARIABLES if is_ours else ()
        _give_version([f"SETUPTOOLS_SCM_PRETEND_VERSION_FOR_{project}", *general])
    if os.environ.pop("VBUILD_BACKEND", None):
        _fix_temporary_names()
    if names := os.environ.get("VBUILD_ASSUMED_GPUS", "").split():
        gpus = [tuple(map(int, name.split("."))) for name in names]
        sys.meta_path.insert(0, _AfterImport("torch", lambda torch: _assume_gpus(torch.cuda, gpus)))
    if wheels := os.environ.get("VBUILD_WHEEL_FOLDER"):
        # Another .pth file may have imported it already.
        if "zipfile" in sys.modules:
            _store_uncompressed(sys.modules["zipfile"], wheels)
        sys.meta_path.insert(0, _AfterImport("zipfile", lambda m: _store_uncompressed(m, wheels)))
