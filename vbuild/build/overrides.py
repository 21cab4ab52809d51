"""`--build-arg`, and the variables with which a user sizes the build."""

import os
from collections.abc import Collection, Sequence

from vbuild.errors import InputError, did_you_mean
from vbuild.steps import budget

# These name the target. Changing one alone would give a wheel that its name lies about.
_SELECTED = {"PYTHON_VERSION": "--python", "CUDA_VERSION": "--cuda", "TORCH_VERSION": "--torch"}


def read_build_args(texts: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """The build arguments, and apart from them the user's job variables."""
    arguments = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if equals or name in os.environ:
            arguments[name] = value if equals else os.environ[name]
    jobs = {name: arguments.pop(name) for name in budget.VARIABLES if name in arguments}
    return arguments, {**budget.users_variables(os.environ), **jobs}


def check_build_args(arguments: Collection[str], declared: Collection[str]) -> None:
    for name in arguments:
        if name in _SELECTED:
            hint = f"Choose it with {_SELECTED[name]}."
            raise InputError("is part of the target", where=f"--build-arg {name}", hint=hint)
        if name not in declared and not (
            name.upper().endswith("_PROXY") or name.startswith("BUILDKIT_")
        ):
            raise InputError(
                "the Dockerfile has no such argument",
                where=f"--build-arg {name}",
                hint=did_you_mean(name, declared)
                or 'Declare it under "build_args" in the manifest.',
            )
