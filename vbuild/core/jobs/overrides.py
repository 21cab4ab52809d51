"""Read `--build-arg`, and the environment variables that set the number of compile jobs."""

import os
from collections.abc import Collection, Sequence

from vbuild.common.protocol import budget, gpu
from vbuild.core.errors import InputError, did_you_mean
from vbuild.core.manifest.checks import GPU_ARGUMENT, TARGET_ARGUMENTS


def _read(texts: Sequence[str]) -> dict[str, str]:
    arguments = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if equals or name in os.environ:
            arguments[name] = value if equals else os.environ[name]
    return arguments


def gpu_setting(texts: Sequence[str]) -> dict[str, list[str]]:
    """Turn a `--build-arg` that lists GPUs into a "gpu_archs" setting, so the checks use it too."""
    setting = {}
    for name, value in _read(texts).items():
        if name.upper() == GPU_ARGUMENT:
            try:
                if not (gpus := gpu.parse_list(value)):
                    raise ValueError("names no GPU")
            except ValueError as error:
                hint = 'Write it as "8.0 9.0+PTX".'
                raise InputError(str(error), where=f"--build-arg {name}", hint=hint) from error
            setting["gpu_archs"] = list(map(str, gpus))
    return setting


def read_build_args(texts: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the build arguments other than the GPU list, and separately the job variables."""
    arguments = {name: v for name, v in _read(texts).items() if name.upper() != GPU_ARGUMENT}
    jobs = {name: arguments.pop(name) for name in budget.VARIABLES if name in arguments}
    return arguments, {**budget.users_variables(os.environ), **jobs}


def check_build_args(arguments: Collection[str], declared: Collection[str]) -> None:
    for name in arguments:
        if name in TARGET_ARGUMENTS:
            hint = f"Choose it with --{TARGET_ARGUMENTS[name]}."
            raise InputError(
                "is part of the target, and cannot be overridden",
                where=f"--build-arg {name}",
                hint=hint,
            )
        if name not in declared and not (
            name.upper().endswith("_PROXY") or name.startswith("BUILDKIT_")
        ):
            raise InputError(
                "the Dockerfile has no such argument",
                where=f"--build-arg {name}",
                hint=did_you_mean(name, declared)
                or 'Declare it under "build_args" in the manifest.',
            )
