"""Size thread pools to the CPUs that a container may really use.

OpenMP and torch count the host's cores and ignore a CPU quota. Their idle threads then spin, and
use the quota up. In an image this is the package `vbuild_governor`. `main` is the entrypoint, and
a .pth file calls `govern_python` whenever the image's Python starts.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import sys

from vbuild.common.protocol import limits

# This runs at each start of Python, so the module avoids slow imports such as `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

__all__ = ["single_thread"]

# The governor sets only this one. MKL, OpenBLAS and torch follow it, but prefer the other two,
# which would therefore overrule a count that a launcher or a user sets later.
_OMP = "OMP_NUM_THREADS"
_VARIABLES = (_OMP, "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_SETTERS = {
    "omp": ("omp_set_num_threads",),
    "mkl_rt": ("MKL_Set_Num_Threads",),
    "openblas": tuple(
        f"{prefix}openblas_set_num_threads{suffix}"
        for prefix in ("", "scipy_")
        for suffix in ("", "64_")
    ),
}


def _is_off(env: Mapping[str, str]) -> bool:
    return env.get("VBUILD_GOVERNOR", "").lower() in ("0", "false", "no", "off")


def _count(text: str) -> int:
    """Parse a number of workers. Return 0 if it is not one."""
    return int(text) if text.strip().isdecimal() else 0


def _workers(env: Mapping[str, str]) -> int:
    return _count(env.get("VBUILD_WORKERS", "")) or _count(env.get("LOCAL_WORLD_SIZE", "")) or 1


def governed(env: Mapping[str, str], cpus: int, cores: int) -> dict[str, str]:
    """The environment for a program that may use `cpus` of the `cores` that it sees."""
    if _is_off(env) or limits.users_value(_OMP, env):
        return dict(env)
    threads = max(1, cpus // _workers(env))
    if threads == cores:
        return {name: value for name, value in env.items() if name != _OMP}
    return {**env, **limits.marked({_OMP: str(threads)}, env)}


def govern_python() -> None:
    """Size this process's pools, and leave a launcher free to size those of its workers.

    Launchers such as torchrun and vLLM choose a count only if `os.environ` has none. Native
    libraries read the C environment instead, so the governor's count goes only there.
    """
    if _is_off(os.environ) or limits.users_value(_OMP, os.environ):
        return
    cores = limits.affinity()
    env = governed(os.environ, limits.usable_cpus(limits.Cgroups(), cores), cores)
    for name in (_OMP, limits.OWN_MARK):
        os.environ.pop(name, None)
        if name not in env:
            continue
        if _workers(env) > 1:
            # This is already one worker's share, so a launcher should keep it.
            os.environ[name] = env[name]
        else:
            os.putenv(name, env[name])


def single_thread() -> bool:
    """Limit thread pools to one thread, and return whether that was done.

    Call it after warm-up and before serving. OpenMP keeps a count for each thread, so call it from
    the thread that serves.
    """
    if _is_off(os.environ):
        return False
    for name in _VARIABLES:
        if (value := limits.users_value(name, os.environ)) and value.strip() != "1":
            import warnings

            warnings.warn(f"{name}={value} is your own choice, so it stays", stacklevel=2)
            return False
    # This is not marked as the governor's, so that child processes keep it.
    os.environ[_OMP] = "1"
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    _shrink_loaded_pools()
    return True


def _shrink_loaded_pools() -> None:
    """Set loaded libraries to one thread. They read their variable only once, when they load."""
    import ctypes
    from pathlib import Path

    lines = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    for path in {Path(line[line.index("/") :]) for line in lines if "/" in line}:
        setters = [name for part, names in _SETTERS.items() if part in path.name for name in names]
        if setters and path.name.startswith("lib") and path.exists():
            library = ctypes.CDLL(str(path), mode=os.RTLD_NOLOAD)
            for name in setters:
                if hasattr(library, name):
                    getattr(library, name)(1)


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit("usage: vbuild-governor PROGRAM [ARGUMENT]...")
    # Read the original environment, because Python adds a locale variable to os.environ.
    with open("/proc/self/environ", "rb") as file:  # noqa: PTH123
        pairs = os.fsdecode(file.read()).split("\0")
    env = dict(pair.split("=", 1) for pair in pairs if "=" in pair[1:])
    for name in ("VBUILD_WORKERS", "LOCAL_WORLD_SIZE"):
        if env.get(name) and not _count(env[name]) and not _is_off(env):
            warning = f"vbuild-governor: {name}={env[name]} is not a count, and is ignored"
            print(warning, file=sys.stderr)
    cores = limits.affinity()
    env = governed(env, limits.usable_cpus(limits.Cgroups(), cores), cores)
    # Python ignores these signals, and the program would inherit that.
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    try:
        os.execvpe(sys.argv[1], sys.argv[1:], env)
    except OSError as error:
        print(f"vbuild-governor: {sys.argv[1]}: {error.strerror}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
