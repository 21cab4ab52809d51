"""Take back the renames of an install that has not finished.

This runs as a process of its own, so that it also works after vbuild was killed. Each line of its
input is a rename that is about to be made. An empty line says that the install has succeeded.
"""

import json
import os
import shutil
import sys

if __name__ == "__main__":
    lines = sys.stdin.readlines()
    if lines[-1:] != ["\n"]:
        # A kill may have cut the last line short, or have come before its rename.
        renames = [json.loads(line) for line in lines if line.endswith("\n")]
        if renames and os.path.lexists(renames[-1][0]):
            renames.pop()
        for old, new in reversed(renames):
            shutil.move(new, old)
    shutil.rmtree(sys.argv[1], ignore_errors=True)
