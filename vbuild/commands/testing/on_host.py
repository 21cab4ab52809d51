"""Test a wheel on this machine itself, with no Docker."""

import os
import shlex
import tempfile
from collections.abc import Iterable
from functools import partial
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from vbuild.commands.built_wheels import newest_wheel
from vbuild.commands.testing import programs
from vbuild.commands.testing.programs import Interpreter
from vbuild.commands.uv import index_variables, run_uv
from vbuild.common.protocol import test_tree
from vbuild.common.protocol.files import copy_entry, walk
from vbuild.common.wheelcheck import layout
from vbuild.common.wheelcheck.contents import Contents
from vbuild.core.errors import BuildError
from vbuild.core.jobs.rendered.other_packages import resolve
from vbuild.core.jobs.run import Run
from vbuild.core.plan import Target
from vbuild.core.project.requirements import requirement_name
from vbuild.core.render.locked import COMPANIONS, torch_pin
from vbuild.core.render.packages import has_local_requirements
from vbuild.core.render.settings import check_settings, install_settings


def test_on_host(
    run: Run, target: Target, wheel: Path, contents: Contents, interpreter: Interpreter | None
) -> None:
    settings = check_settings(run.project, target)
    with tempfile.TemporaryDirectory(prefix="vbuild-test-") as scratch:
        folder, tree = Path(scratch, "environment"), Path(scratch, "project")
        if interpreter:
            site, env = _beside_interpreter(run, target, wheel, contents, interpreter, folder)
        else:
            site, env = _fresh_environment(run, target, wheel, folder)
        tree.mkdir()
        context = run.context_of(target.package)
        for name in context.files:
            if (path := context.folder / name).is_symlink() or path.is_file():
                copy_entry(path, tree, name)
        own = {wheel.name.partition("-")[0]: settings.package_dir}
        removed = test_tree.hide_sources(tree, {**settings.other_package_dirs, **own}, site)
        status = programs.run_test(target.test_command, env, tree, settings.timeout_minutes)
    if status is None:
        message = f"the test failed: it ran for over {settings.timeout_minutes:g} minutes"
        raise BuildError(message, hint='If it needs longer, raise "test.timeout_minutes".')
    if status:
        hint = test_tree.hint_for(target.test_command, removed) or None
        raise BuildError(f"the test failed, with status {status}", hint=hint)


def _with_packages(run: Run, target: Target, wheel: Path) -> tuple[list[str], list[Path]]:
    """The test's requirements, and the wheels: its own, and those of the packages that it needs."""
    lines = install_settings(run.manifest, run.project, target).test_requires
    if target.settings.dockerfile or not has_local_requirements(run.manifest, run.project):
        return lines, [wheel.absolute()]
    lines = [run.project.name_of(target.package), *lines]
    lines, others = resolve(run, target, lines, partial(newest_wheel, run, target))
    return lines, [path.absolute() for path in (wheel, *others.values())]


def _fresh_environment(
    run: Run, target: Target, wheel: Path, folder: Path
) -> tuple[Path, dict[str, str]]:
    """Create a venv with the wheel, its dependencies, the test's, and the variant's torch."""
    for_uv = {**os.environ, **index_variables(run, target)}

    def uv(failure: str, *arguments: object, **more: str) -> None:
        run_uv(arguments, {**for_uv, **more}, failure, run.access.redact)

    downloads = {}
    if mirror := run.options.python_url:
        is_list = mirror.endswith(".json")
        variable = "UV_PYTHON_DOWNLOADS_JSON_URL" if is_list else "UV_PYTHON_INSTALL_MIRROR"
        downloads[variable] = mirror
    failure = f"could not get Python {target.python}. Put one on PATH, or give --python PATH"
    uv(failure, "venv", f"--python={target.python}", folder, **downloads)
    requires, wheels = _with_packages(run, target, wheel)
    install = ["pip", "install", f"--python={folder}"]
    if torch := target.variant.torch:
        pin = torch_pin(torch)
        (constraints := folder / "torch.txt").write_text(pin)
        install.append(f"--constraint={constraints}")
        companions = [line for line in requires if requirement_name(line) in COMPANIONS]
        indexes = index_variables(run, target, for_torch=True)
        uv("could not install torch", *install, pin, *companions, **indexes)
        requires = [line for line in requires if requirement_name(line) != "torch"]
    (listed := folder / "requirements.txt").write_text("".join(f"{line}\n" for line in requires))
    failure = "could not install the wheel and what its test requires"
    uv(failure, *install, *wheels, *([f"-r{listed}"] if requires else []))
    env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
    env.update(VIRTUAL_ENV=str(folder), PATH=f"{folder}/bin:{env.get('PATH', '')}")
    return next(folder.glob("lib/*/site-packages")), env


def _beside_interpreter(
    run: Run, target: Target, wheel: Path, contents: Contents, interpreter: Interpreter, site: Path
) -> tuple[Path, dict[str, str]]:
    """Install the wheel into a separate folder, ahead of the interpreter's own packages.

    Those packages stay unchanged, and the interpreter's commands, such as `pytest`, see the wheel.
    """
    _check_packages(run, target, wheel, contents, interpreter)
    flags = [f"--python={interpreter.path}", f"--target={site}", "--no-deps", "--no-cache"]
    _, wheels = _with_packages(run, target, wheel)
    arguments = ["pip", "install", *flags, "--offline", "--no-index", *wheels]
    run_uv(arguments, os.environ, "could not install the wheel", run.access.redact)
    # An RPATH may lead from the wheel into another package, such as NVIDIA's libraries.
    for name, binary in contents.binaries.items():
        for searched in layout.searched_folders(name, binary.rpaths):
            top = searched.removeprefix(f"{layout.SITE}/").partition("/")[0]
            found = [path for f in interpreter.folders if (path := Path(f, top)).is_dir()]
            if searched.startswith(f"{layout.SITE}/") and found and not (site / top).exists():
                (site / top).symlink_to(found[0])
    (commands := site / "bin").mkdir(exist_ok=True)
    for name in {"python", "python3"}.difference(walk(commands)):
        (commands / name).write_text(f'#!/bin/sh\nexec {shlex.quote(str(interpreter.path))} "$@"\n')
        (commands / name).chmod(0o755)
    env = dict(os.environ)
    env["PATH"] = f"{commands}:{interpreter.path.parent}:{env.get('PATH', '')}"
    env["PYTHONPATH"] = ":".join(filter(None, [str(site), env.get("PYTHONPATH")]))
    if other := programs.found_elsewhere(interpreter.path, env, site):
        raise BuildError(
            f"{interpreter.path} would import {other} in the wheel's place",
            hint="It has an editable install of the project. Remove that, or omit --python.",
        )
    return site, env


def _check_packages(
    run: Run, target: Target, wheel: Path, contents: Contents, python: Interpreter
) -> None:
    versions = {
        canonicalize_name(found.name): found.version
        for found in reversed(list(distributions(path=python.folders)))
        if found.name
    }
    marks = {"python_version": python.version.removesuffix("t")}

    def lacking(wanted: Iterable[Requirement]) -> str:
        needed = (one for one in wanted if not one.marker or one.marker.evaluate(marks))
        needed = (one for one in needed if canonicalize_name(one.name) not in run.project.keys)
        return ", ".join(
            str(one)
            for one in needed
            if not (version := versions.get(canonicalize_name(one.name)))
            or not one.specifier.contains(version, prereleases=True)
        )

    if missing := lacking(contents.always_required()):
        run.warn(f"{wheel.name} requires {missing}, which {python.path} lacks")
    lines = install_settings(run.manifest, run.project, target).test_requires
    named = filter(None, map(requirement_name, (line for line in lines if not {*";/"} & {*line})))
    # A `pytest` further down PATH would run the tests under another Python.
    if missing := lacking(map(Requirement, named)):
        raise BuildError(
            f'{python.path} lacks {missing}, of "test.requires"',
            hint="Install that there, or omit --python for a fresh environment.",
        )
