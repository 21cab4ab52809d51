"""What the project's build is told: through variables, `before_build` and config settings."""

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from . import cargo, gpu
from .common import EPOCH, StepError, json_setting, run_shell, setting
from .compilers import SCRATCH
from .network import online
from .toolchain import nvcc
from .tools import with_rust

_SHELL_OWN = ("_", "PWD", "OLDPWD", "SHLVL")
_FILE_FINDER = """import json, os
def find(folder=""):
    here = os.path.join(os.path.abspath(folder or "."), "")
    with open(os.path.join(os.path.dirname(__file__), "files.json")) as file:
        paths = [path for path in json.load(file) if path.startswith(here)]
    return [os.path.join(folder, path[len(here):]) for path in paths]
"""


def gpu_archs() -> list[gpu.GpuArch]:
    try:
        return gpu.parse_list(setting("TORCH_CUDA_ARCH_LIST"))
    except ValueError as error:
        raise StepError(f"TORCH_CUDA_ARCH_LIST: {error}") from error


def base_environment() -> dict[str, str]:
    env = with_rust(online())
    env.update(
        SOURCE_DATE_EPOCH=setting("VBUILD_EPOCH") or str(EPOCH),
        PYTHONDONTWRITEBYTECODE="1",
        PYTHONHASHSEED="0",
        PYTHONUNBUFFERED="1",
        CARGO_HOME=str(cargo.TARGET.parent),
        CARGO_TARGET_DIR=str(cargo.BUILD),
    )
    if version := setting("VBUILD_VERSION"):
        env.update(SETUPTOOLS_SCM_PRETEND_VERSION=version, PDM_BUILD_SCM_VERSION=version)
    if setting("CUDA_VERSION"):
        # Builders have no GPU, so nothing may be left to detection.
        archs = gpu_archs()
        env.update(FORCE_CUDA="1", CUDAARCHS=gpu.for_cmake(archs), CUFLAGS=gpu.for_nvcc(archs))
        env.setdefault("CUDA_HOME", str(nvcc().parent.parent))
    else:
        env.pop("CUDA_VERSION", None)
    return {**env, **json_setting("VBUILD_ENV", {})}


def before_build(env: dict[str, str], folder: Path) -> dict[str, str]:
    """Run the manifest's script, and return the environment that it leaves."""
    if not (script := setting("VBUILD_BEFORE_BUILD")):
        return dict(env)
    dump = SCRATCH / "environment"
    # On exit, so that a script which ends with `exit 0` is heard too.
    save = f"trap '{sys.executable} -IS -c \"$0\" >{dump}' EXIT\n"
    program = "import json, os; print(json.dumps(dict(os.environ)))"
    failure = 'the manifest\'s "before_build" failed'
    run_shell(f'{save}eval "$1"', failure, {"LC_CTYPE": "C.UTF-8", **env}, folder, program, script)
    if not dump.exists():
        raise StepError('"before_build" lost its exports\nDo not use exec or trap EXIT in it.')
    exported: dict[str, str] = json.loads(dump.read_bytes())
    dump.unlink()
    return {name: value for name, value in exported.items() if name not in _SHELL_OWN}


def offer_file_list(env: dict[str, str], sources: Iterable[Path]) -> None:
    """Stand in for setuptools-scm's file finder, which needs .git.

    Without it setuptools would leave out, in silence, package data that only git lists.
    """
    folder = SCRATCH / "finder"
    info = folder / "vbuild_files-1.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: vbuild-files\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[setuptools.file_finders]\nvbuild=vbuild_files:find\n")
    (folder / "vbuild_files.py").write_text(_FILE_FINDER)
    (folder / "files.json").write_text(json.dumps(sorted(map(str, sources))))
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(folder)]))


def keeps_build_folder() -> bool:
    """setuptools cannot be trusted with one: it ships whatever an earlier build left in it."""
    return setting("VBUILD_BACKEND").startswith(("scikit_build_core.build", "mesonpy"))


def config_settings(work: Path, processes: int) -> dict[str, Any]:
    config: dict[str, list[str]] = json_setting("VBUILD_CONFIG_SETTINGS", {})
    if keeps_build_folder():
        config.setdefault("build-dir", [str(work)])
    if setting("VBUILD_BACKEND").startswith("mesonpy"):
        # First, so that a count of the user's own comes later and wins.
        config["compile-args"] = [f"-j{processes}", *config.get("compile-args", [])]
    return {key: values[0] if len(values) == 1 else values for key, values in config.items()}
