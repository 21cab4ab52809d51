"""Set up the project's build: environment variables, `before_build` and config settings."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Container
from functools import partial
from pathlib import Path
from typing import Any

from vbuild.common.protocol import gpu
from vbuild.common.protocol.arguments import GPU_ARCHS, RUST_URL, RunArguments
from vbuild.common.protocol.files import ZIP_EPOCH
from vbuild.common.protocol.settings import CompileSettings
from vbuild.container.arguments import gpu_archs
from vbuild.container.compile import forced_gpus, observing, repositories
from vbuild.container.compile.compilers import SHIMS, program
from vbuild.container.compile.workspace import (
    EXPORTED_ON_REQUEST,
    ON_REQUEST,
    PRETEND_VERSION,
    Workspace,
)
from vbuild.container.observe.observer import without_shortcut
from vbuild.container.paths import (
    BUILD_ROOT,
    BUILT,
    HOME,
    RUST,
    SCRATCH,
    driver_stubs,
    nvcc,
    site_packages,
)
from vbuild.container.process import run_shell, write_script
from vbuild.container.replay.session import Session
from vbuild.container.reporting import StepError

_SHELL_OWN = ("_", "PWD", "OLDPWD", "SHLVL")
# These differ from run to run, and would be in the key of every command.
_OF_THIS_RUN = (
    "VBUILD_NONCE",
    "VBUILD_PURPOSE",
    "VBUILD_SDIST",
    "VBUILD_CACHE_PREFIX",
    "TRACEPARENT",
    "TRACESTATE",
    "OTEL_",
)
_VERSION_FILE = SCRATCH / "version"
# The Dockerfile lists here the variables of ON_REQUEST that the files of "setup" name.
_NAMED_BY_SETUP = HOME / "named-by-setup"
_WITH_BUILD_DIR = ("scikit_build_core.build", "mesonpy")


def named_variables(settings: CompileSettings, workspace: Workspace) -> dict[str, str]:
    """Return the variables of ON_REQUEST that the project names, each with a place where it does.

    Reading a variable cannot be observed. So if a command is given the commit, it must run again
    for each one.
    """
    places: dict[str, Container[str]] = {
        'what "setup" installed': _NAMED_BY_SETUP.read_text() if _NAMED_BY_SETUP.exists() else "",
        **workspace.state.variables,
        "the manifest": repr(settings),
    }
    return {name: place for place, text in places.items() for name in ON_REQUEST if name in text}


def base_environment(
    settings: CompileSettings, run: RunArguments, workspace: Workspace
) -> dict[str, str]:
    """Return the environment variables that both `before_build` and the backend get."""
    unnamed = {*EXPORTED_ON_REQUEST} - named_variables(settings, workspace).keys()
    env = {
        name: value
        for name, value in {**settings.build_args, **os.environ}.items()
        if name not in unnamed and not name.startswith(_OF_THIS_RUN)
    }
    if not env.get("TORCH_VERSION"):
        env.pop("TORCH_VERSION", None)
    if RUST.exists():
        env.update(RUSTUP_HOME=str(RUST / "rustup"), PATH=f"{RUST}/cargo/bin:{env['PATH']}")
        if server := env.get(RUST_URL, "").partition("#")[0].rstrip("/"):
            env["RUSTUP_DIST_SERVER"] = server
    env.update(
        SOURCE_DATE_EPOCH=run.epoch or str(ZIP_EPOCH),
        PYTHONDONTWRITEBYTECODE="1",
        PYTHONHASHSEED="0",
        PYTHONUNBUFFERED="1",
        CARGO_HOME="/cache/cargo",
        CARGO_TARGET_DIR=str(BUILD_ROOT / "cargo"),
    )
    if run.version:
        # startup_hook.py gives the version to the Pythons that ask for it.
        _VERSION_FILE.write_text(run.version)
        env["VBUILD_VERSIONED_NAME"] = settings.name.upper().replace("-", "_")
        env["VBUILD_VERSIONED_FOLDER"] = str((workspace.tree / settings.package_dir).resolve())
    _install_startup_hook()
    is_given = run.version and workspace.checkout.is_version_given
    tag = f"{settings.git_tag_prefix}{run.version}" if is_given else None
    repositories.install(workspace.checkout, workspace.top, tag)
    if settings.cuda:
        # Builders have no GPU, so the build must not rely on detecting one.
        archs = gpu_archs()
        env.update(FORCE_CUDA="1", CUDAARCHS=gpu.for_cmake(archs), CUFLAGS=gpu.for_nvcc(archs))
        if settings.force_gpu_archs:
            forced_gpus.prepare(env, archs)
            env["VBUILD_LAUNCHER"] = program("forced_gpus")
        env.setdefault("CUDA_HOME", str(nvcc().parent.parent))
        # Add the driver stubs so that -lcuda links, as NVIDIA's own images do.
        env["LIBRARY_PATH"] = ":".join(filter(None, [env.get("LIBRARY_PATH"), str(driver_stubs())]))
    else:
        env.pop("CUDA_VERSION", None)
    return {**env, **settings.env}


def withdraw_version(env: dict[str, str], version: str) -> None:
    """Remove each variable that tells the backend the version or the commit."""
    for name, value in list(env.items()):
        is_ours = name.startswith((*ON_REQUEST, "VBUILD_VERSIONED_"))
        if is_ours or ("VERSION" in name.upper() and value.removeprefix("v") == version):
            del env[name]


def _install_startup_hook() -> None:
    shutil.copyfile(Path(__file__).with_name("startup_hook.py"), site_packages() / "vbuild_hook.py")
    (site_packages() / "vbuild_hook.pth").write_text("import vbuild_hook; vbuild_hook.start()\n")


def tell_backend(env: dict[str, str], settings: CompileSettings, workspace: Workspace) -> None:
    """Add what the backend gets but "before_build" must not: more variables, and a .git."""
    if settings.cuda:
        _tell_of_gpus(env, settings)
    repositories.link_into(workspace.top)
    if settings.backend.startswith("setuptools"):
        repositories.check_tracked_files_are_known(workspace.checkout, settings.package_dir)
    env["VBUILD_WHEEL_FOLDER"] = str(BUILT)
    # setuptools would take a module that is lying in the checkout, whatever header has changed.
    (options := SCRATCH / "setuptools.cfg").write_text("[build_ext]\nforce = 1\n")
    env.setdefault("DIST_EXTRA_CONFIG", str(options))
    if git := shutil.which("git", path=env["PATH"]):
        keeper, git = program("git_clones"), shlex.quote(git)
        downloads = f'*" clone "* | *" fetch "* | *" submodule "*) exec {keeper} {git} "$@";;'
        write_script(SHIMS / "clones" / "git", f'case " $* " in {downloads} esac\nexec {git} "$@"')
        env["PATH"] = f"{SHIMS / 'clones'}:{env['PATH']}"


def _tell_of_gpus(env: dict[str, str], settings: CompileSettings) -> None:
    archs = gpu_archs()
    # Some setup.py files split this only on `;`. A value that the user set is left unchanged.
    if env.get(GPU_ARCHS) == os.environ.get(GPU_ARCHS):
        env[GPU_ARCHS] = ";".join(map(str, archs))
    if settings.assume_gpu:
        env["VBUILD_ASSUMED_GPUS"] = " ".join(dict.fromkeys(f"{a.major}.{a.minor}" for a in archs))
        write_script(SHIMS / "nvidia-smi", f'exec {program("assumed_smi")} "$@"')


def before_build(
    settings: CompileSettings,
    env: dict[str, str],
    workspace: Workspace,
    session: Session | None,
    log: Path | None,
) -> dict[str, str]:
    """Run the manifest's script, and return the environment that it leaves."""
    if not settings.before_build:
        return dict(env)
    dump = SCRATCH / "environment"
    # Save the environment in an EXIT trap, so that it also works if the script calls `exit 0`.
    # Keep this on one line, so that line numbers in errors match the user's script.
    save = f"vbuild_printer=$1; trap '{sys.executable} -IS -c \"$vbuild_printer\" >{dump}' EXIT; "
    # AlmaLinux 8's bash counts the lines of `-c` from 0.
    save += """[ $LINENO = 1 ] || set -- "$1" $'\\n'"$2"; """
    if _VERSION_FILE.exists() and PRETEND_VERSION in named_variables(settings, workspace):
        # It is not exported, so that projects which the script installs do not see it.
        save += f': "${{{PRETEND_VERSION}:=$(<{_VERSION_FILE})}}"; '
    printer = "import json, os; print(json.dumps(dict(os.environ)))"
    failure = 'the manifest\'s "before_build" failed'
    env = {"LC_CTYPE": "C.UTF-8", **env}
    arguments = "before_build", printer, settings.before_build
    wrap = partial(session.wrap, observing.BEFORE_BUILD) if session else None
    run_shell(f'{save}eval "$2"', failure, env, workspace.tree, *arguments, wrap=wrap, log=log)
    if not dump.exists():
        raise StepError(
            'could not read what "before_build" exported\nDo not use exec or trap EXIT in it.'
        )
    exported = without_shortcut(json.loads(dump.read_bytes()))
    dump.unlink()
    return {name: value for name, value in exported.items() if name not in _SHELL_OWN}


def config_settings(settings: CompileSettings, work: Path, processes: int) -> dict[str, Any]:
    config = dict(settings.config_settings)
    if settings.backend.startswith(_WITH_BUILD_DIR):
        config.setdefault("build-dir", [str(work)])
    if settings.backend.startswith("mesonpy"):
        # Put this first, so that a -j from the user overrides it.
        config["compile-args"] = [f"-j{processes}", *config.get("compile-args", [])]
    return {key: values[0] if len(values) == 1 else values for key, values in config.items()}
