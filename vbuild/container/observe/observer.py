"""Build the observer and its helpers with the builder's own compiler."""

import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from vbuild.container.observe.trace import VARIABLE

PROGRAM, STUB, SHORTCUT = FILES = "observer", "observer-stub", "observer-shortcut.so"
# No file descriptor has this number.
_UNOBSERVED = -0x76627D
# A sanitized program would refuse the preloaded library, and its check for leaks needs ptrace.
_FOR_ASAN = "verify_asan_link_order=0:detect_leaks=0"
_WITHOUT_LIBC = ("-static", "-nostdlib", "-fno-builtin", "-fno-stack-protector", "-fno-pie")


def build_observer(compiler: str, folder: Path) -> None:
    """If that fails, the log shows why, and builds run unobserved."""
    here, command = Path(__file__).parent, [compiler, "-xc", "-std=gnu99", "-O1"]
    command.append(f"-DUNOBSERVED={_UNOBSERVED}")
    subprocess.run([*command, "-shared", "-fPIC", here / "shortcut.c", "-o", folder / SHORTCUT])
    subprocess.run([*command, here / "observer.c", "-o", folder / PROGRAM])
    subprocess.run([*command, *_WITHOUT_LIBC, here / "stub.c", "-o", folder / STUB])


def with_shortcut(env: Mapping[str, str], programs: Path, changes: Path) -> dict[str, str]:
    """Return the environment for an observed command. shortcut.c explains `changes`."""
    added = {"LD_PRELOAD": str(programs / SHORTCUT), "ASAN_OPTIONS": _FOR_ASAN}
    joined = {name: ":".join(filter(None, [env.get(name), own])) for name, own in added.items()}
    return {**env, **joined, VARIABLE: str(changes)}


def without_shortcut(env: Mapping[str, str]) -> dict[str, str]:
    rest = {name: value for name, value in env.items() if name != VARIABLE}
    for name, added in (("LD_PRELOAD", f"[^:]*/{SHORTCUT}"), ("ASAN_OPTIONS", _FOR_ASAN)):
        if value := re.sub(f":?{added}", "", rest.pop(name, "")):
            rest[name] = value
    return rest
