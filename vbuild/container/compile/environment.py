"""Set up the project's build: environment variables, `before_build` and config settings."""

import json
import os
import shlex
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import Any

from vbuild.container.arguments import gpu_archs
from vbuild.container.compile import cargo, repositories
from vbuild.container.compile.compilers import SHIMS, program
from vbuild.container.compile.workspace import Workspace
from vbuild.container.observe import trace
from vbuild.container.observe.actions import Phase
from vbuild.container.observe.observer import Observer
from vbuild.container.paths import (
    RUST,
    SCRATCH,
    driver_stubs,
    nvcc,
    site_packages,
)
from vbuild.container.process import run_shell, write_script
from vbuild.container.reporting import StepError
from vbuild.protocol import gpu
from vbuild.protocol.arguments import GPU_ARCHS, RUST_URL, RunArguments
from vbuild.protocol.files import ZIP_EPOCH
from vbuild.protocol.settings import CompileSettings

_SHELL_OWN = ("_", "PWD", "OLDPWD", "SHLVL", trace.LOG_VARIABLE)
_WITH_BUILD_DIR = ("scikit_build_core.build", "mesonpy")


def base_environment(
    settings: CompileSettings, run: RunArguments, workspace: Workspace
) -> dict[str, str]:
    """Return the environment variables that both `before_build` and the backend get."""
    env, tree = {**settings.build_args, **os.environ}, workspace.tree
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
        CARGO_HOME=str(cargo.TARGET.parent),
        CARGO_TARGET_DIR=str(cargo.BUILD),
    )
    package = (tree / settings.package_dir).resolve()
    if run.version:
        name = settings.name.upper().replace("-", "_")
        env[f"SETUPTOOLS_SCM_PRETEND_VERSION_FOR_{name}"] = run.version
        # Not every tool knows that variable or the project's name. startup_hook.py covers those.
        env["VBUILD_VERSIONED_FOLDER"] = str(package)
    _install_startup_hook()
    is_given = run.version and workspace.checkout.is_version_given
    tag = f"{settings.git_tag_prefix}{run.version}" if is_given else None
    hidden = [tree / settings.withheld_manifest] if settings.withheld_manifest else []
    repositories.install(workspace.checkout, workspace.top, hidden, tag)
    if settings.cuda:
        # Builders have no GPU, so the build must not rely on detecting one.
        archs = gpu_archs()
        env.update(FORCE_CUDA="1", CUDAARCHS=gpu.for_cmake(archs), CUFLAGS=gpu.for_nvcc(archs))
        env.setdefault("CUDA_HOME", str(nvcc().parent.parent))
        # Add the driver stubs so that -lcuda links, as NVIDIA's own images do.
        env["LIBRARY_PATH"] = ":".join(filter(None, [env.get("LIBRARY_PATH"), str(driver_stubs())]))
    else:
        env.pop("CUDA_VERSION", None)
    return {**env, **settings.env}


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
    env["VBUILD_WHEEL_FOLDER"] = str(workspace.output)
    # Make setuptools run every compile command. up_to_date.py explains why.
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


def before_build(
    script: str, env: dict[str, str], folder: Path, observer: Observer, log: Path | None = None
) -> dict[str, str]:
    """Run the manifest's script, and return the environment that it leaves."""
    if not script:
        return dict(env)
    dump = SCRATCH / "environment"
    # Save the environment in an EXIT trap, so that it also works if the script calls `exit 0`.
    # Keep this on one line, so that line numbers in errors match the user's script.
    save = f"vbuild_printer=$1; trap '{sys.executable} -IS -c \"$vbuild_printer\" >{dump}' EXIT; "
    # AlmaLinux 8's bash counts the lines of `-c` from 0.
    save += """[ $LINENO = 1 ] || set -- "$1" $'\\n'"$2"; """
    if env.get("VBUILD_VERSION"):
        # Scripts read this variable. It is not exported, so projects they install do not see it.
        save += ': "${SETUPTOOLS_SCM_PRETEND_VERSION:=$VBUILD_VERSION}"; '
    printer = "import json, os; print(json.dumps(dict(os.environ)))"
    failure = 'the manifest\'s "before_build" failed'
    env, wrap = {"LC_CTYPE": "C.UTF-8", **env}, partial(observer.wrap, Phase.BEFORE_BUILD)
    arguments = "before_build", printer, script
    run_shell(f'{save}eval "$2"', failure, env, folder, *arguments, wrap=wrap, log=log)
    if not dump.exists():
        raise StepError(
            'could not read what "before_build" exported\nDo not use exec or trap EXIT in it.'
        )
    exported: dict[str, str] = json.loads(dump.read_bytes())
    dump.unlink()
    trace.without_shortcut(exported)
    return {name: value for name, value in exported.items() if name not in _SHELL_OWN}


def is_declarative(settings: CompileSettings) -> bool:
    """Whether the backend itself runs no project code, and always runs its build tool."""
    return settings.backend.startswith((*_WITH_BUILD_DIR, "maturin")) and not settings.backend_path


def config_settings(settings: CompileSettings, work: Path, processes: int) -> dict[str, Any]:
    config = dict(settings.config_settings)
    if settings.backend.startswith(_WITH_BUILD_DIR):
        config.setdefault("build-dir", [str(work)])
    if settings.backend.startswith("mesonpy"):
        # Put this first, so that a -j from the user overrides it.
        config["compile-args"] = [f"-j{processes}", *config.get("compile-args", [])]
    return {key: values[0] if len(values) == 1 else values for key, values in config.items()}
