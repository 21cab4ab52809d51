"""`vbuild-step NAME` runs one step."""

import errno
import os
import signal
import sys
from importlib import import_module

from vbuild.common.protocol.events import StepFailed
from vbuild.common.wheelcheck import WheelError
from vbuild.container.reporting import StepError, open_channel, send
from vbuild.container.secrets import blanked_output

# A module is imported only when its step runs: some steps have only the standard library.
STEPS = {
    "select-settings": ("select_settings", "select_settings"),
    "select-packages": ("select_packages", "select_packages"),
    "fetch-source": ("fetch_source", "fetch_source"),
    "check-toolchain": ("compile.toolchain", "check_toolchain"),
    "prepare-compilers": ("compile.toolchain", "prepare_compilers"),
    "build": ("compile.step", "build"),
    "enter-shell": ("compile.shell", "enter_shell"),
    "rebuild": ("compile.shell", "rebuild"),
    "test": ("test.step", "test"),
    "run-tests": ("test.project_tests", "run_tests"),
    "pack-requirements": ("built_requirements", "pack_requirements"),
    "install-governor": ("runtime.step", "install_governor"),
    "install-package": ("runtime.step", "install_package"),
    "check-image": ("runtime.step", "check_image"),
    "export-cache": ("transfer", "export_cache"),
    "import-cache": ("transfer", "import_cache"),
}
# These run in a container, and not in a build, so nothing reads their events.
_FOR_A_PERSON = ("enter-shell", "rebuild", "run-tests")


def main() -> int:
    if sys.argv[1] not in _FOR_A_PERSON:
        open_channel()
    module, function = STEPS[sys.argv[1]]
    with blanked_output():
        try:
            getattr(import_module(f"vbuild.container.{module}"), function)()
        except (StepError, WheelError) as error:
            send(StepFailed(str(error)))
            return 1
        except KeyboardInterrupt:
            return 128 + signal.SIGINT
        except Exception as error:
            # Match the text, because shutil merges several errors into one that has no errno.
            if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
                send(StepFailed(f"the builder cannot write: {os.strerror(errno.ENOSPC)}"))
            else:
                # Print the traceback here, while secrets are still redacted from the output.
                sys.excepthook(type(error), error, error.__traceback__)
            return 1
    return 0
