"""Load one module or library, and report what else that loaded: `probe.py REQUEST`.

This runs on the wheel's own Python. The request is JSON, with these keys:

    what, is_module   what to load
    torch_first       import torch before it, as the users of a torch extension do
    hidden            top-level modules that are to seem missing
    report            a file to write to: the libraries and modules that are loaded at the end
    sonames           libraries to look up for the report, by the name that binaries ask for
    batch             in place of `what`: requests, each served in a fork after one import of torch
"""

from __future__ import annotations

import importlib
import json
import os
import sys
from collections.abc import Iterator
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FORK_SECONDS = 60


def _libraries(handle: int | None) -> Iterator[str]:
    """Yield the paths in the loader's list, starting at `handle`, which points to a link_map."""
    import ctypes

    while handle:
        _, name, _, following = (ctypes.c_void_p * 4).from_address(handle)
        yield os.fsdecode(ctypes.string_at(name or 0))
        handle = following


def _report(sonames: list[str], preloaded: set[str]) -> dict[str, object]:
    # Reading __dict__ directly triggers no lazy import. The type check skips cffi's fake modules.
    files = {
        name: vars(ModuleType)["__dict__"].__get__(module).get("__file__")
        for name, module in list(sys.modules.items())
        if name not in preloaded and issubclass(type(module), ModuleType)
    }
    import ctypes

    libraries = [path for path in _libraries(ctypes.CDLL(None)._handle) if "/" in path]
    found = {}
    for soname in sonames:
        try:
            found[soname] = next(_libraries(ctypes.CDLL(soname, os.RTLD_NOLOAD)._handle))
        except OSError:
            continue
    modules = {name: file for name, file in files.items() if isinstance(file, str)}
    return {"libraries": libraries, "sonames": found, "modules": modules, "home": sys.base_prefix}


def _load(request: dict[str, Any], preloaded: set[str]) -> None:
    if request["is_module"]:
        importlib.import_module(request["what"])
    else:
        importlib.import_module("ctypes").CDLL(request["what"])
    if "report" in request:
        with open(request["report"], "w", encoding="utf-8") as file:  # noqa: PTH123
            json.dump(_report(request["sonames"], preloaded), file)


def main() -> None:
    request, preloaded = json.loads(sys.argv.pop()), set(sys.modules)
    sys.modules.update(dict.fromkeys(request.get("hidden", ())))
    if request["torch_first"]:
        importlib.import_module("torch")
    if "batch" not in request:
        _load(request, preloaded)
        return
    for one in request["batch"]:
        if not (child := os.fork()):
            # A fork has none of torch's threads, and a module could wait for one forever.
            importlib.import_module("signal").alarm(_FORK_SECONDS)
            _load({**request, **one}, preloaded)
            return
        if os.waitpid(child, 0)[1]:
            # The caller retries this one and the rest in new processes, which show the real error.
            open(one["report"], "w").close()  # noqa: PTH123
            return


if __name__ == "__main__":
    main()
