"""Ask the system's loader where a binary's libraries are. A runtime image's step uses this too."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

_LINE = re.compile(r"^\s*(\S+) => (?:not found|(/.*) \(0x[0-9a-f]+\))$", re.MULTILINE)


def resolve(binary: Path, env: Mapping[str, str]) -> dict[str, Path | None]:
    """Map each library that a binary needs, directly or not, to its path, or None if missing.

    A static program needs none. This runs the loader on the file, so use it only inside builds.
    """
    listing = subprocess.run(["ldd", binary], env={**env, "LC_ALL": "C"}, capture_output=True)
    found = _LINE.findall(listing.stdout.decode(errors="surrogateescape"))
    return {library: Path(path) if path else None for library, path in found}
