"""Build the observer and its helpers with the builder's own compiler."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from vbuild.container.observe.trace import VARIABLE

PROGRAM, STUB, SHORTCUT = FILES = "observer", "observer-stub", "observer-shortcut.so"
# No file descriptor has this number.
_UNOBSERVED = -0x76627D
_WITHOUT_LIBC = ("-static", "-nostdlib", "-fno-builtin", "-fno-stack-protector", "-fno-pie")


def build_observer(compiler: str, folder: Path) -> None:
    """If that fails, the log shows why, and builds run unobserved."""
    here, command = Path(__file__).parent, [compiler, "-xc", "-std=gnu99", "-O1"]
    command.append(f"-DUNOBSERVED={_UNOBSERVED}")
    subprocess.run([*command, "-shared", "-fPIC", here / "shortcut.c", "-o", folder / SHORTCUT])
    subprocess.run([*command, here / "observer.c", "-o", folder / PROGRAM])
    subprocess.run([*command, *_WITHOUT_LIBC, here / "stub.c", "-o", folder / STUB])


def without_shortcut(env: Mapping[str, str]) -> dict[str, str]:
    """Return an environment without what `Session.wrap` has added to it."""
    others = [name for name in env.get("LD_PRELOAD", "").split(":") if Path(name).name != SHORTCUT]
    rest = {name: value for name, value in env.items() if name not in ("LD_PRELOAD", VARIABLE)}
    return rest | ({"LD_PRELOAD": ":".join(others)} if any(others) else {})
