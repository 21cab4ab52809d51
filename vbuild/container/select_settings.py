"""Write one target's settings into a folder for each RUN, from the list of all targets."""

import json
import os
import platform
from pathlib import Path

from vbuild.common.protocol.matrix import load_matrix, matrix_key
from vbuild.common.protocol.settings import write_settings
from vbuild.container.paths import OUT
from vbuild.container.reporting import StepError

_MATRIX = Path("/targets.json")


def select_settings() -> None:
    env = os.environ
    try:
        document = json.loads(_MATRIX.read_bytes())
        targets = load_matrix(document)
    except (ValueError, KeyError, TypeError) as error:
        raise StepError(f"targets.json cannot be read: {error}\nRun `vbuild render`.") from error
    variant, _, arch = env["VBUILD_FAMILY"].rpartition("-")
    python = env["PYTHON_VERSION"].replace(".", "")
    name = f"{env.get('VBUILD_PACKAGE', '')}{variant}-cp{python}-{arch}"
    name = matrix_key(name, env.get("VBUILD_IMAGE", ""))
    hint = f"Its targets are {', '.join(targets)}. Build one by its name, with the bake file."
    if name not in targets:
        raise StepError(f"this Dockerfile has no target {name}\n{hint}")
    settings = targets[name]
    for what, given, wanted in (
        ("the builder's CPU", platform.machine(), arch),
        ("CUDA_VERSION", env.get("CUDA_VERSION", ""), settings.toolchain.cuda or ""),
    ):
        if given != wanted:
            raise StepError(f"{what} is {given}, but {name} needs {wanted or 'none'}\n{hint}")
    for stage in settings.stages():
        write_settings(stage, OUT, send_events=document.get("send_events", False))
