"""Write one target's settings from the Dockerfile's matrix. Only plain Docker builds need this."""

import os
import platform
from pathlib import Path

from vbuild.container.paths import OUT
from vbuild.container.reporting import StepError
from vbuild.protocol.matrix import load_matrix, matrix_key
from vbuild.protocol.settings import write_settings

_MATRIX = Path("/matrix/targets.json")


def select_settings() -> None:
    targets, env = load_matrix(_MATRIX.read_text("utf-8")), os.environ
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
        write_settings(stage, OUT, send_events=False)
