"""Check the builder image against the target, and make the target's environment."""

import json
import re
import shlex
import shutil
from pathlib import Path

from .blind_spots import system_folders
from .common import HOME, LENT, PYTHON, VENV, StepError, file_digest, output, setting, write_script
from .loading import DRIVER_LIBS
from .tools import make_venv

# What identifies the compilers, beyond the small driver that ccache looks at.
IDENTITY = HOME / "toolchain.json"
FEATURES = HOME / "features.json"
# Links that give every Python's folders one name. They are short, because GCC writes a system
# header's real path instead wherever that is shorter.
ALIASES = Path("/py")

_OLDEST_GCC_FOR_TORCH = (11, 3)
_OTHER_IMAGE = 'Name another image in "builder_image".'


def prepare() -> None:
    python = _interpreter(setting("PYTHON_VERSION"))
    identity = {"gcc": _check_gcc()}
    (LENT / "stubs").mkdir(parents=True)
    if setting("CUDA_VERSION"):
        identity["nvcc"] = _check_nvcc()
        for name in DRIVER_LIBS:
            if (stub := nvcc().resolve().parent.parent / "lib64" / "stubs" / name).exists():
                shutil.copyfile(stub, LENT / "stubs" / name)
        _wrap_nvcc()
    IDENTITY.write_text(json.dumps(identity))
    cuda = nvcc() if setting("CUDA_VERSION") else None
    features = {
        "includes": system_folders(_host_compiler(), cuda),
        "seed": bool(cuda and "--frandom-seed" in (output(cuda, "--help") or "")),
    }
    FEATURES.write_text(json.dumps(features))
    make_venv(python, VENV)
    _lend_pip(python)
    ALIASES.mkdir()
    for alias, name in (("h", "include"), ("s", "platlib")):
        path = output(PYTHON, "-c", f"import sysconfig; print(sysconfig.get_path({name!r}))")
        (ALIASES / alias).symlink_to(path or "")


def _lend_pip(python: Path) -> None:
    """Or a script's `pip install` would find another Python's pip, and install there."""
    (site,) = VENV.glob("lib/*/site-packages")
    if (package := python.parent.parent / site.relative_to(VENV) / "pip").exists():
        (site / "pip").symlink_to(package)
        for name in ("pip", "pip3"):
            write_script(VENV / "bin" / name, f'exec {PYTHON} -m pip "$@"')


def _host_compiler() -> str:
    return shlex.split(setting("VBUILD_HOST_COMPILER") or "g++")[0]


def _interpreter(version: str) -> Path:
    abi = "cp" + version.replace(".", "")
    python = Path(f"/opt/python/{abi.removesuffix('t')}-{abi}/bin/python")
    if not python.exists():
        there = ", ".join(sorted(path.name for path in Path("/opt/python").glob("cp*")))
        raise StepError(
            f"the builder image has no Python {version} at {python}\n"
            f'It has {there}. Change "python", or name another image in "builder_image".'
        )
    return python


def _check_gcc() -> str:
    compiler = _host_compiler()
    version = output(compiler, "-dumpfullversion", "-dumpversion")
    if not version:
        raise StepError(f"the builder image has no working {compiler}\n{_OTHER_IMAGE}")
    if "clang" not in (output(compiler, "--version") or ""):
        check_gcc_version(
            version,
            setting("VBUILD_GCC_RANGE"),
            cuda=setting("CUDA_VERSION"),
            torch=bool(setting("VBUILD_WITH_TORCH")),
        )
    return f"{version} {_digest(Path(output(compiler, '-print-prog-name=cc1plus') or ''))}"


def check_gcc_version(version: str, allowed: str, *, cuda: str, torch: bool) -> None:
    numbers = tuple(int(number) for number in re.findall(r"\d+", version))
    hint = (
        'Add a gcc-toolset-N-gcc-c++ to "system_packages" and set CC and CXX in "env", '
        'or name another image in "builder_image".'
    )
    if allowed:
        oldest, newest = map(int, allowed.split("-"))
        if not oldest <= numbers[0] <= newest:
            raise StepError(
                f"the builder has GCC {version}, but CUDA {cuda} needs GCC {oldest} to {newest}\n"
                + hint
            )
    if torch and numbers < _OLDEST_GCC_FOR_TORCH:
        raise StepError(f"the builder has GCC {version}, but torch needs 11.3 or newer\n{hint}")


def nvcc() -> Path:
    return Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc")


def _check_nvcc() -> str:
    wanted = ".".join(setting("CUDA_VERSION").split(".")[:2])
    found = re.search(r"release (\d+\.\d+), V(\S+)", output(nvcc(), "--version") or "")
    if not found:
        raise StepError(
            f"the builder image has no nvcc, but CUDA {wanted} needs one\n{_OTHER_IMAGE}"
        )
    if found[1] != wanted:
        raise StepError(
            f"the builder image has nvcc {found[1]}, but the variant is CUDA {wanted}\n"
            + _OTHER_IMAGE
        )
    return f"{found[2]} {_digest(nvcc().resolve().with_name('ptxas'))}"


def _digest(program: Path) -> str:
    return file_digest(program).hex()[:12] if program.is_file() else ""


def _wrap_nvcc() -> None:
    """Put the launcher in nvcc's own place: builds call it by path, and find CUDA from that."""
    path = nvcc().resolve()
    real = path.rename(path.with_name("nvcc.real"))
    write_script(path, f'exec $VBUILD_LAUNCHER {shlex.quote(str(real))} "$@"')
