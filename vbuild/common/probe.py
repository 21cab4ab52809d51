"""Load one module or library, and report what else that loaded: `probe.py REQUEST`.

This runs on the wheel's own Python. The request is JSON, with these keys:

    what, is_module   what to load
    attributes        names that the module must have, for its entry points
    own               for a plugin: the wheel's top-level modules. Any other may be missing
    others            more pairs of `what` and `is_module`, to load into the same process. The one
                      that is being loaded is written to REPORT.last
    torch_first       import torch before it, as the users of a torch extension do
    hidden            top-level modules that are to seem missing
    report            a file to write to: the libraries and modules that are loaded at the end
    sonames           libraries to look up for the report, by the name that binaries ask for
    batch             in place of `what`: requests, each served in a fork after one import of torch.
                      The report of one that succeeds is renamed to REPORT.passed
    at_once           how many of those forks may run together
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
        # multiprocessing gives this program a second name.
        if module is not sys.modules["__main__"]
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
    interpreter = {"home": sys.base_prefix, "program": sys.executable}
    return {"libraries": libraries, "sonames": found, "modules": modules, **interpreter}


def _resolve(name: str, attributes: list[str]) -> None:
    module = importlib.import_module(name)
    for attribute in attributes:
        # Some plugin systems name a data file of the package in place of an attribute.
        folders = getattr(module, "__path__", ())
        if not any(os.access(f"{folder}/{attribute}", os.F_OK) for folder in folders):
            importlib.import_module("operator").attrgetter(attribute)(module)


def _lacks_another_package(error: BaseException | None, own: list[str]) -> bool:
    while error and not isinstance(error, ModuleNotFoundError):
        error = error.__cause__ or error.__context__
    return isinstance(error, ModuleNotFoundError) and str(error.name).split(".")[0] not in own


def _load(request: dict[str, Any], preloaded: set[str]) -> None:
    for what, is_module in [(request["what"], request["is_module"]), *request["others"]]:
        if request["others"]:
            with open(f"{request['report']}.last", "w", encoding="utf-8") as file:  # noqa: PTH123
                json.dump(what, file)
        try:
            if is_module:
                _resolve(what, request["attributes"])
            else:
                importlib.import_module("ctypes").CDLL(what)
        except Exception as error:
            if not (request["own"] and _lacks_another_package(error, request["own"])):
                raise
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
    waiting = request["batch"]
    running: dict[int, str] = {}
    while waiting or running:
        if waiting and len(running) < request["at_once"]:
            one = waiting.pop(0)
            if not (child := os.fork()):
                # A fork has none of torch's threads, and a module could wait for one forever.
                importlib.import_module("signal").alarm(_FORK_SECONDS)
                _load({**request, **one}, preloaded)
                return
            running[child] = one["report"]
            continue
        child, status = os.wait()
        if (report := running.pop(child, None)) and status:
            # The caller retries this one and the rest in new processes, which show the real error.
            waiting.clear()
        elif report and os.access(report, os.F_OK):
            os.rename(report, f"{report}.passed")  # noqa: PTH104


if __name__ == "__main__":
    main()
