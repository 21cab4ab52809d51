"""The files of vbuild that go into containers, and the digest by which a Dockerfile names them.

Run as a module, this installs them in a container. env.sh has linked the Python that runs it.
"""

from __future__ import annotations

import os
import sys
from functools import lru_cache
from pathlib import Path

from vbuild.common.protocol.files import EXECUTABLE, PLAIN, short_digest, write_entry

_PACKAGE = Path(__file__).parents[2]
_SHIPPED = ("common", "container")
_PYTHON = "/opt/vbuild/python/bin/python"
_COMMANDS = {
    "bin/vbuild-step": f'#!/bin/sh\nexec {_PYTHON} -IS /opt/vbuild/lib "$@"\n',
    "bin/auditwheel": (
        f'#!/bin/sh\nPYTHONPATH=/opt/vbuild/lib exec {_PYTHON} -S -m auditwheel "$@"\n'
    ),
}
_MAIN = "from vbuild.container.__main__ import main\n\nraise SystemExit(main())\n"


@lru_cache
def program_files() -> dict[str, str]:
    """Return the text of each file, by a path that starts with `vbuild/`."""
    paths = sorted(
        Path(folder, name)
        for shipped in _SHIPPED
        for folder, _, names in os.walk(_PACKAGE / shipped)
        for name in names
        if name.endswith((".py", ".c", ".sh"))
    )
    texts = {f"vbuild/{p.relative_to(_PACKAGE).as_posix()}": p.read_text("utf-8") for p in paths}
    return {"vbuild/__init__.py": "", **texts}


@lru_cache
def programs_digest() -> str:
    return short_digest(ascii(sorted(program_files().items())))


def _install(folder: Path) -> None:
    files = {f"lib/{name}": text for name, text in program_files().items()}
    files |= {"lib/__main__.py": _MAIN, "env.sh": files["lib/vbuild/container/env.sh"], **_COMMANDS}
    # The slow layers mount this folder, and so depend on no other program.
    files["blanker/redact.py"] = files["lib/vbuild/common/protocol/redact.py"]
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        write_entry(folder, name, EXECUTABLE if name in _COMMANDS else PLAIN, text.encode())


if __name__ == "__main__":
    if programs_digest() != os.environ["VBUILD_PROGRAMS"]:
        sys.exit(1)
    for destination in sys.argv[1:]:
        _install(Path(destination))
