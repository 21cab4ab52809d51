"""The repair step: from the backend's wheel to a portable one."""

import os
import platform
from pathlib import Path

from vbuild.container.paths import BIN, LIBRARY_PATH, OUT, installed_packages
from vbuild.container.reporting import warn
from vbuild.protocol.arguments import RunArguments
from vbuild.protocol.files import only_wheel
from vbuild.protocol.settings import RepairSettings
from vbuild.wheelcheck import archive
from vbuild.wheelcheck.repair import BuildFacts, repair_wheel

_BUILT = Path("/built")


def repair() -> None:
    facts = BuildFacts(
        arch=platform.machine(),
        torch=installed_packages().get("torch", "").partition("+")[0] or None,
        epoch=int(RunArguments.from_environment(os.environ).epoch or 0),
        tool_env={
            **os.environ,
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": (_BUILT / LIBRARY_PATH).read_text(),
        },
    )
    OUT.mkdir(parents=True, exist_ok=True)
    wheel = repair_wheel(only_wheel(_BUILT), OUT, RepairSettings.load(), facts, warn)
    (OUT / "requirements.txt").write_text(archive.requirements(wheel))
