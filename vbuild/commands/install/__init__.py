"""`vbuild install`: put packages into an environment, and load them there, or change nothing."""

import io
import os
import re
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from vbuild.commands.install.change import Change, changing, name_of, read_record, set_origin
from vbuild.commands.install.editable import make_editable
from vbuild.commands.install.environment import Environment, find_environment
from vbuild.commands.install.installer import Installer
from vbuild.commands.install.packages import Package, requirements_of, wheel_name, with_indexes_of
from vbuild.commands.uv import index_variables
from vbuild.common import loading
from vbuild.core.errors import BuildError
from vbuild.core.project.requirements import requirement_name
from vbuild.core.render.locked import COMPANIONS, torch_pin
from vbuild.core.render.settings import check_settings

_DRIVER = "libcuda.so.1: cannot open", "libnvidia-ml.so.1: cannot open"


class Installed(NamedTuple):
    name: str
    version: str
    editable: bool


def install(
    packages: Sequence[Package], installer: Installer, warn: Callable[[str], None], *, has_gpu: bool
) -> list[Installed]:
    """Return all that was installed, dependencies too."""
    env, torch_index, installed = installer.env, None, []
    built = [(one.run, one.plan.target) for one in packages if one.run and one.plan]
    installer = with_indexes_of(packages, installer)
    on_torch = [(run, target) for run, target in built if target.variant.torch]
    with changing(env) as change:
        for run, target in on_torch[:1]:
            torch_index = index_variables(run, target, for_torch=True)["UV_INDEX"]
            if not env.torch:
                lines = installer.missing([torch_pin(target.variant.torch or "")], torch_index)
                installer.unpack(lines, stage := change.new_stage(), torch_index)
                installed += _commit(change, stage, [], env)
                installer = replace(installer, env=find_environment(str(env.python)))

        own = {wheel_name(w): w for one in packages for w in (*one.required, one.wheel) if w}
        lines = installer.missing(requirements_of(packages))
        lines = [line for line in lines if requirement_name(line) not in own]
        if installer.env.torch and "torch" in (*own, *map(requirement_name, lines)):
            hint = "Install the packages that need no other torch, or change torch yourself."
            raise BuildError("the requirements would replace the environment's torch", hint=hint)
        companions = [line for line in lines if requirement_name(line) in COMPANIONS]
        installer.unpack(companions, stage := change.new_stage(), torch_index)
        installer.unpack([line for line in lines if line not in companions], stage)
        # The installer's cache would keep a copy of each rebuild.
        installer.unpack(list(map(str, own.values())), stage, cache=False)
        installed += _commit(change, stage, packages, installer.env)
        for package in packages:
            _check_extras(package, installer.env, warn)
            _load(package, installer, warn, has_gpu=has_gpu)
    return installed


def _commit(
    change: Change, stage: Path, packages: Sequence[Package], env: Environment
) -> list[Installed]:
    asked = {wheel_name(one.wheel): one for one in packages if one.wheel}
    required = {wheel_name(wheel) for one in packages for wheel in one.required}
    change.remove_replaced(stage)
    installed = []
    for dist_info in sorted(stage.glob("lib*/*/site-packages/*.dist-info")):
        package = asked.get(name := name_of(dist_info))
        if package and package.checkout:
            on_torch = package.plan and package.plan.target.variant.torch
            torch = env.torch.folder if env.torch and on_torch else None
            make_editable(dist_info, package.checkout, env.sites[0], torch)
        elif package or name in required:
            set_origin(dist_info, package.wanted.folder if package else None)
        version = dist_info.stem.rpartition("-")[2]
        installed.append(Installed(name, version, bool(package and package.checkout)))
    change.add(stage)
    return installed


def _check_extras(package: Package, env: Environment, warn: Callable[[str], None]) -> None:
    """The installer skips an extra that does not exist, and its own warning is not shown."""
    if asked := re.findall(r"[\w.-]+", package.wanted.extras):
        name = wheel_name(package.wheel) if package.wheel else requirement_name(package.wanted.text)
        found = distributions(name=name, path=list(map(str, env.sites)))
        extras = [extra for one in found for extra in one.metadata.get_all("Provides-Extra", [])]
        for extra in asked:
            if canonicalize_name(extra) not in map(canonicalize_name, extras):
                warn(f'{name} has no extra "{extra}". It has: {", ".join(extras) or "none"}.')


def _load(
    package: Package, installer: Installer, warn: Callable[[str], None], *, has_gpu: bool
) -> None:
    """Load what the builder's check has loaded, with this machine's libraries and driver."""
    if not (package.run and package.plan and package.wheel):
        return
    env, target, name = installer.env, package.plan.target, wheel_name(package.wheel)
    settings = check_settings(package.run.project, target)
    dist_info = next(p for s in env.sites for p in s.glob("*.dist-info") if name_of(p) == name)
    files = [row[0] for row in read_record(dist_info)]
    probe = [str(env.python), "-B", "-c", loading.PROBE_FILE.read_text("utf-8")]
    loads = loading.loads_for(dist_info.parent, files, settings.imports)
    options: dict[str, Any] = {"torch_first": bool(target.variant.torch), "sonames": []}
    folder, minutes = installer.scratch / f"loads-{name}", settings.timeout_minutes
    passed = loading.load_in_forks(probe, loads, folder, os.environ, minutes, **options)
    for load in (load for load in loads if load not in passed):
        with redirect_stdout(io.StringIO()):
            why = loading.try_load(probe, load, os.environ, minutes=minutes, **options)
        lacks_driver = not has_gpu and any(text in line for text in _DRIVER for line in why)
        if why and (lacks_driver or "import" in settings.allow):
            warn(f"{load.what} does not load here: {why[-1].strip()}")
        elif why:
            raise BuildError(
                "\n  ".join([f"{load.what} does not load in this environment:", *why]),
                hint="It loads in a new environment, so look for the cause among this one's "
                "packages and variables. Nothing was installed.",
            )
