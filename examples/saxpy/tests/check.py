"""`check.py cuda` also fails if the package has fallen back to the CPU."""

import sys

from saxpy import device, saxpy

assert saxpy(2, range(1000), [1] * 1000) == [2 * i + 1 for i in range(1000)]
if sys.argv[1:] and device() != sys.argv[1]:
    sys.exit(f"saxpy ran on {device()}, and not on {sys.argv[1]}")
print("saxpy is right on", device())
