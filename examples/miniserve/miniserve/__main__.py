"""`python -m miniserve NUMBER...` prints each number doubled."""

import os
import sys
from pathlib import Path

import miniserve

answer = " ".join(f"{miniserve.scale(2, float(word)):g}" for word in sys.argv[1:])
print(f"{answer} (cuda: {miniserve.HAS_CUDA}, cpu: {miniserve.INSTRUCTION_SET})")
if path := os.environ.get("MINISERVE_LOG"):
    with Path(path).open("a") as log:
        print(answer, file=log)
