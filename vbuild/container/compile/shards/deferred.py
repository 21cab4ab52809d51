"""`deferred FILE` runs the compiles that the survey deferred. FILE is a JSON list of them.

They go through the launcher and the compile slots, as they would have under the backend.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from vbuild.container.compile import slots


def main() -> int:
    compiles = json.loads(Path(sys.argv[1]).read_bytes())

    def run(own: dict[str, Any]) -> tuple[str, int, bytes]:
        # The backend may have deleted its build directory.
        for folder in (Path(own["folder"]), Path(own["output"]).parent):
            folder.mkdir(parents=True, exist_ok=True)
        done = subprocess.run(
            own["command"], cwd=own["folder"], env=own["env"], capture_output=True
        )
        return own["source"], done.returncode, done.stdout + done.stderr

    failures = 0
    with ThreadPoolExecutor(int(os.environ[slots.VARIABLE].split()[1])) as pool:
        for number, (source, status, said) in enumerate(pool.map(run, compiles), 1):
            sys.stdout.buffer.write(os.fsencode(f"[{number}/{len(compiles)}] {source}\n") + said)
            sys.stdout.flush()
            failures += bool(status)
    return int(bool(failures))
