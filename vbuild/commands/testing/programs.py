"""The programs that a test on this machine runs: an interpreter, and the test's shell."""

import json
import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from vbuild.core.errors import InputError

_DESCRIBE = """import json, sys, sysconfig
threading = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
print(json.dumps([sys.executable, "%d.%d%s" % (*sys.version_info[:2], threading), sys.path]))"""
_SHADOWED = """import importlib.util, pkgutil, sys
for module in pkgutil.iter_modules(sys.argv[1:]):
    origin = getattr(importlib.util.find_spec(module.name), "origin", None)
    if origin and not origin.startswith(sys.argv[1]):
        sys.exit(print(origin))"""


class Interpreter(NamedTuple):
    path: Path
    version: str
    folders: list[str]
    """Where it looks for packages."""


def describe_interpreter(name: str) -> Interpreter:
    try:
        said = subprocess.run([name, "-c", _DESCRIBE], capture_output=True, check=True, timeout=120)
        path, version, folders = json.loads(said.stdout.splitlines()[-1])
    except (OSError, ValueError, IndexError, subprocess.SubprocessError) as error:
        raise InputError(
            "is neither a Python version nor an interpreter that runs",
            where=f"--python {name}",
            hint="Write it as 3.12, or as /opt/venv/bin/python.",
        ) from error
    return Interpreter(Path(path), version, list(filter(None, folders)))


def found_elsewhere(python: Path, env: Mapping[str, str], site: Path) -> str:
    """Return the path that would be imported instead of a package in `site`, or ""."""
    said = subprocess.run([python, "-c", _SHADOWED, site], env=env, cwd="/", capture_output=True)
    return said.stdout.decode(errors="replace").strip()


def run_test(
    command: str, env: Mapping[str, str], folder: Path, minutes: float | None
) -> int | None:
    """Run a test with its output on stderr. Return its status, or None if it timed out.

    Any process that it leaves behind is killed.
    """
    words = ["bash", "-e", "-o", "pipefail", "-c", command]
    child = subprocess.Popen(
        words, env=env, cwd=folder, stdin=subprocess.DEVNULL, stdout=2, start_new_session=True
    )
    try:
        return child.wait(minutes and minutes * 60)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
