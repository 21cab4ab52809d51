"""`python -m tests.rig up|down|clean`. Only `up` writes to stdout, and only export lines."""

import argparse
import os
import shlex
import sys

from . import lifecycle
from .shell import RigError


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.rig", description=__doc__)
    parser.add_argument("action", choices=["up", "down", "clean"])
    action = parser.parse_args().action
    # The modes of new files end up in the images.
    os.umask(0o022)
    try:
        variables = getattr(lifecycle, action)() or {}
    except RigError as error:
        sys.exit(f"rig: {error}")
    for name, value in variables.items():
        print(f"export {name}={shlex.quote(value)}")


if __name__ == "__main__":
    main()
