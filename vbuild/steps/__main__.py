"""`python -m steps NAME` runs one step. Its settings are the Dockerfile's arguments."""

import sys
from importlib import import_module

from .common import StepError, say

STEPS = {
    "tools": ("tools", "install_tools"),
    "system-packages": ("tools", "install_system_packages"),
    "rust": ("tools", "install_rust"),
    "toolchain": ("toolchain", "prepare"),
    "torch": ("requirements", "install_torch"),
    "setup": ("requirements", "run_setup"),
    "build-requirements": ("requirements", "install_for_build"),
    "build": ("build", "build"),
    "repair": ("repair", "repair"),
    "test-requirements": ("requirements", "install_for_test"),
    "test": ("test", "test"),
    "runtime": ("runtime", "prepare"),
    "runtime-torch": ("runtime", "install_torch"),
    "runtime-requirements": ("runtime", "install_requirements"),
    "runtime-package": ("runtime", "install_package"),
    "export-cache": ("transfer", "export_cache"),
    "import-cache": ("transfer", "import_cache"),
}


def main() -> int:
    module, function = STEPS[sys.argv[1]]
    try:
        getattr(import_module(f".{module}", __package__), function)()
    except StepError as error:
        say("error", str(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
