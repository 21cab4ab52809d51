"""The build arguments that steps read. Users may set these, so they are checked here."""

import os

from vbuild.common.protocol import gpu
from vbuild.common.protocol.arguments import GPU_ARCHS
from vbuild.container.reporting import StepError


def gpu_archs() -> list[gpu.GpuArch]:
    try:
        if archs := gpu.parse_list(os.environ.get(GPU_ARCHS, "")):
            return archs
        raise ValueError("it names no GPU")
    except ValueError as error:
        raise StepError(f"the build argument {GPU_ARCHS} cannot be used: {error}") from error
