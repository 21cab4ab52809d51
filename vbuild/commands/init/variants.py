"""The Pythons and the variants of a first manifest."""

import platform
from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import Any

from packaging.specifiers import SpecifierSet

from vbuild.commands.init.flags import Asked
from vbuild.commands.init.torch import DEFAULT_CUDA, TorchChoice
from vbuild.common.protocol.gpu import GpuArch
from vbuild.core.errors import InputError
from vbuild.core.manifest import catalog, values
from vbuild.core.project.habits import Habits
from vbuild.core.project.survey import Survey

_PYTHON = "3.12"


def toolchain(main: Survey | None, others: Sequence[Survey], asked: Asked) -> dict[str, Any]:
    """Return the top-level settings that say what to build with."""
    every = [*filter(None, [main]), *others]
    allowed = main.pythons if main else reduce(and_, (own.pythons for own in every))
    pythons, arch = list(asked.python or [_default_python(allowed)]), _host_arch(asked.cuda)
    on_torch = any(own.uses_torch for own in every) or bool(asked.torch)
    torch = torch_choice(every, asked, pythons, arch)
    cudas, cpu = asked.cuda, asked.cpu
    if not (cudas or cpu):
        cpu = not (any("CUDA" in own.languages for own in every) or asked.gpu_archs)
        cudas = [] if cpu else torch.default_cudas() if on_torch else [DEFAULT_CUDA]
    if asked.gpu_archs and not cudas:
        raise InputError("there is no CUDA variant", where="--gpu-archs", hint="Add --cuda.")
    listed = every[0].habits.gpu_archs if main or len(every) == 1 else []
    variants: dict[str | None, dict[str, Any]] = {
        cuda: _cuda_variant(cuda, arch, asked.gpu_archs, listed) for cuda in cudas
    }
    for variant in variants.values() if main else ():
        variant |= cuda_settings(every[0].habits, variant["gpu_archs"], on_torch=on_torch)
    if cpu:
        builder = catalog.cpu_builder_image("2_28", arch)
        variants[None] = {"builder_image": builder, "runtime_image": catalog.CPU_RUNTIME_IMAGE}
    for cuda, variant in variants.items() if on_torch else ():
        variant["torch"] = torch.for_variant(cuda, cudas)
    data = {"cuda": {cuda: variants[cuda] for cuda in cudas}, "cpu": variants.get(None)}
    wheel: dict[str, Any] = {"cuda_libs": "pypi" if cudas else None}
    if main:
        wheel["pin_torch"] = (main.uses_torch or bool(asked.torch)) and not main.on_stable_torch_abi
        if cudas and "CUDA" not in main.languages and any("CUDA" in o.languages for o in others):
            wheel["device_code"] = "optional"
    first = {"manylinux": "2_28", "python": pythons, "cpu_archs": [arch]}
    return {**first, **given(data), **given({"wheel": given(wheel)})}


def torch_choice(
    every: Sequence[Survey], asked: Asked, pythons: Sequence[str], arch: str
) -> TorchChoice:
    allowed = reduce(and_, (own.torch_versions(pythons, arch) for own in every))
    older = allowed & catalog.TORCH_FOR_OLD_CPP
    if any(own.habits.old_standard for own in every) and any(older.filter(catalog.TORCH)):
        allowed = older
    return TorchChoice(asked.torch, allowed, pythons, arch)


def cuda_settings(habits: Habits, gpus: Sequence[str], *, on_torch: bool) -> dict[str, Any]:
    """Return the settings that make a project build for these GPUs."""
    own = {one[:2] for one in habits.gpu_archs}
    is_unlisted = bool(own and any(GpuArch.parse(name)[:2] not in own for name in gpus))
    return given(
        {
            "force_gpu_archs": habits.force_gpu_archs or (is_unlisted and habits.is_limited_switch),
            "assume_gpu": (habits.assume_gpu and on_torch) or habits.asks_driver,
            "env": habits.cuda_env,
            "config_settings": habits.config_settings,
        }
    )


def given(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value}


def allows(wanted: SpecifierSet, python: str) -> bool:
    return any(f"{python.rstrip('t')}.{micro}" in wanted for micro in (0, 99))


def allowed_pythons(wanted: SpecifierSet) -> list[str]:
    plain = [python for python in catalog.PYTHONS if not python.endswith("t")]
    return [python for python in plain if allows(wanted, python)]


def _default_python(wanted: SpecifierSet) -> str:
    if not (allowed := allowed_pythons(wanted)):
        raise InputError(
            f'requires-python, "{wanted}", allows no current Python', hint="Use --python."
        )
    return min(allowed, key=lambda python: abs(int(python[2:]) - int(_PYTHON[2:])))


def _host_arch(cudas: Sequence[str]) -> str:
    """Return this machine's architecture, or x86_64 if the catalog has no builder for it."""
    known = filter(None, (catalog.CUDA.get(values.release_of(cuda)) for cuda in cudas))
    is_arm = platform.machine().lower() in ("aarch64", "arm64")
    return "aarch64" if is_arm and all(row.builder_image("aarch64") for row in known) else "x86_64"


def _cuda_variant(
    version: str, arch: str, gpus: Sequence[str], listed: Sequence[GpuArch]
) -> dict[str, Any]:
    known = catalog.CUDA.get(values.release_of(version))
    if not (known and known.has_builder):
        raise InputError(
            f"the catalog has no images for CUDA {version}",
            where="--cuda",
            hint=f"Start from one of {catalog.with_builders()}, and then name your own images.",
        )
    projects_own = [str(one) for one in listed if known.compiles_for(one)]
    return {
        "builder_image": known.builder_image(arch),
        "runtime_image": known.runtime_image(version),
        "gpu_archs": gpus or projects_own or known.default_gpu_archs(arch),
    }
