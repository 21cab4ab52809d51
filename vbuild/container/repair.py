"""What the repair of a wheel must know about the container in which it runs."""

import os
import platform
from collections.abc import Mapping

from vbuild.common.protocol.arguments import RunArguments
from vbuild.common.wheelcheck.repair import BuildFacts
from vbuild.container import distributions
from vbuild.container.paths import BIN, installed_packages, site_packages, toolkit_libraries


def build_facts(env: Mapping[str, str]) -> BuildFacts:
    """`env` is the environment in which the wheel was built."""
    return BuildFacts(
        arch=platform.machine(),
        epoch=int(RunArguments.from_environment(os.environ).epoch or 0),
        tool_env={**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}"},
        library_folders=env.get("LD_LIBRARY_PATH", "").split(":"),
        site_packages=site_packages(),
        torch=installed_packages().get("torch", "").partition("+")[0] or None,
        files_of=distributions.files_of,
        toolkit_folders=[toolkit_libraries()],
    )
