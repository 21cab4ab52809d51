"""Check the builder's compilers against the target, and get them ready for the compile."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

from vbuild.common.protocol.files import file_digest
from vbuild.common.protocol.settings import ToolchainSettings
from vbuild.container.companions import check_companions, cuda_release
from vbuild.container.installation import DRIVER_LIBS
from vbuild.container.observe import observer
from vbuild.container.paths import HOME, OUT, PYTHON, driver_stubs, nvcc, site_packages
from vbuild.container.process import output, write_script
from vbuild.container.reporting import StepError

# Identifies the compilers, beyond the small driver program that ccache looks at.
IDENTITY = HOME / "toolchain.json"
# A random id that changes when any layer below the compile does, and with it every record's key.
LAYER_ID = HOME / "layer-id"
# Links that give the folders of every Python version the same path. They must be short, because GCC
# uses a system header's real path instead if that is shorter.
ALIASES = Path("/py")
# This empty file exists if nvcc knows --frandom-seed.
NVCC_TAKES_SEED = HOME / "nvcc-takes-seed"

# What `check_toolchain` wrote, as the Dockerfile mounts it for `prepare_compilers`.
_CHECKED = Path("/toolchain")
_OTHER_IMAGE = 'Name another image in "builder_image".'


def check_toolchain() -> None:
    """Check the compilers against the target.

    This runs in parallel with the slow layers, so a wrong image fails before torch is installed.
    """
    settings = ToolchainSettings.load()
    compiler = shlex.split(settings.host_compiler)[0]
    identity = {"gcc": _check_gcc(compiler, settings)}
    (OUT / "stubs").mkdir(parents=True)
    if settings.cuda:
        identity["nvcc"] = _check_nvcc(settings.cuda)
        for name in DRIVER_LIBS:
            if (driver_stubs() / name).exists():
                shutil.copyfile(driver_stubs() / name, OUT / "stubs" / name)
        if "--frandom-seed" in (output(nvcc(), "--help") or ""):
            (OUT / NVCC_TAKES_SEED.name).touch()
    observer.build_observer(compiler, OUT)
    (OUT / IDENTITY.name).write_text(json.dumps(identity))


def prepare_compilers() -> None:
    settings = ToolchainSettings.load()
    for path in (IDENTITY, NVCC_TAKES_SEED, *(HOME / name for name in observer.FILES)):
        if (_CHECKED / path.name).exists():
            shutil.copy(_CHECKED / path.name, path)
    if settings.cuda and settings.torch:
        _check_torch_cuda(cuda_release(site_packages(), "torch"), settings.cuda)
    check_companions(site_packages())
    if settings.cuda:
        _wrap_nvcc()
    ALIASES.mkdir()
    for alias, name in (("h", "include"), ("s", "platlib")):
        path_name = output(PYTHON, "-c", f"import sysconfig; print(sysconfig.get_path({name!r}))")
        (ALIASES / alias).symlink_to(path_name or "")
    _unlist_cmakes_data()
    LAYER_ID.write_text(os.urandom(8).hex())


def _unlist_cmakes_data() -> None:
    """Shorten the RECORD of PyPI's cmake. Its files stay where they are.

    Each `import cmake`, and so each `cmake` command, looks at every listed file to find its
    program. With over 4,000 of them, that takes half a second under the observer.
    """
    for record in site_packages().glob("cmake-*.dist-info/RECORD"):
        rows = record.read_text("utf-8").splitlines(keepends=True)
        record.write_text(
            "".join(r for r in rows if not r.startswith("cmake/data/share/")), "utf-8"
        )


def _check_torch_cuda(of_torch: tuple[str, ...], cuda: str) -> None:
    if of_torch[:1] != (cuda.split(".")[0],):
        built_for = f"CUDA {'.'.join(of_torch)}" if of_torch else "CPUs only"
        raise StepError(
            f"this torch was built for {built_for}, but nvcc is CUDA {cuda}\n"
            'Its index has no matching build. Change "torch" or "torch_index_url".'
        )


def _check_gcc(compiler: str, settings: ToolchainSettings) -> str:
    version = output(compiler, "-dumpfullversion", "-dumpversion")
    if not version:
        raise StepError(f"the builder image has no working {compiler}\n{_OTHER_IMAGE}")
    if "clang" not in (output(compiler, "--version") or ""):
        check_gcc_version(version, settings)
    return f"{version} {_digest(Path(output(compiler, '-print-prog-name=cc1plus') or ''))}"


def check_gcc_version(version: str, settings: ToolchainSettings) -> None:
    numbers = tuple(int(number) for number in re.findall(r"\d+", version))
    hint = (
        'Add a gcc-toolset-N-gcc-c++ to "system_packages" and set CC and CXX in "env", '
        'or name another image in "builder_image".'
    )
    if settings.gcc_range:
        cuda, (oldest, newest) = settings.cuda, settings.gcc_range
        if not oldest <= numbers[0] <= newest:
            raise StepError(
                f"the builder has GCC {version}, but CUDA {cuda} needs GCC {oldest} to {newest}\n"
                + hint
            )
    if (floor := settings.gcc_for_torch) and numbers < tuple(map(int, floor.split("."))):
        message = (
            f"the builder has GCC {version}, but torch {settings.torch} needs {floor} or newer"
        )
        raise StepError(f"{message}\n{hint}")


def _check_nvcc(cuda: str) -> str:
    wanted = ".".join(cuda.split(".")[:2])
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
    """Replace nvcc with the launcher, because builds call it by path and locate CUDA from that."""
    path = nvcc().resolve()
    real = path.rename(path.with_name("nvcc.real"))
    write_script(path, f'exec $VBUILD_LAUNCHER {shlex.quote(str(real))} "$@"')
