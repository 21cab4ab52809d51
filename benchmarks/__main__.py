"""`python -m benchmarks [NAME]...` prints the tables of docs/benchmarks.md."""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks import (
    editable,
    governor,
    large,
    measuring,
    observer,
    rebuilds,
    scale,
    shards,
    sharing,
)

BENCHMARKS = {
    "rebuilds": rebuilds.measure,
    "cold": rebuilds.cold,
    "observer": observer.measure,
    "scheduling": measuring.scheduling,
    "accuracy": measuring.accuracy,
    "kernels": measuring.kernels,
    "large": large.large,
    "torch": large.torch,
    "editable": editable.loop,
    "editable-import": editable.import_time,
    "large-file": scale.large_file,
    "files": scale.many_files,
    "start-up": scale.start_up,
    "growth": scale.growth,
    "sharing": sharing.measure,
    "shards": shards.measure,
    "governor": governor.measure,
}

if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
    sys.exit(f"There is no {', '.join(unknown)}. The benchmarks are: {', '.join(BENCHMARKS)}.")
# An installed vbuild has its bytecode.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
for name in sys.argv[1:] or BENCHMARKS:
    with tempfile.TemporaryDirectory() as folder:
        BENCHMARKS[name](Path(folder))
