"""Route every compiler call through ccache and the compile slots, whatever the backend."""

import marshal
import os
import re
import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from vbuild.common.protocol.files import is_elf
from vbuild.common.protocol.settings import CompileSettings
from vbuild.container.compile.launcher import OUTDATED_HIT
from vbuild.container.compile.toolchain import ALIASES, IDENTITY, NVCC_TAKES_SEED
from vbuild.container.observe import trace
from vbuild.container.paths import CCACHE, COMPILER_CACHE, HOME, SCRATCH, SLOTS
from vbuild.container.process import write_script
from vbuild.container.secrets import read_secret

SHIMS = HOME / "shims"
FOLDER = SCRATCH / "compilers"
LAUNCHER = SHIMS / "programs" / "launcher"
# Each call of a compiler leaves a file here for calls.py. A replay puts it back with the object.
CALLS = SCRATCH / "calls"
# Files in these folders are neither inputs nor outputs of the build.
OWN_FOLDERS = (COMPILER_CACHE, SLOTS, FOLDER)

_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++")
_REAL_COMPILER = re.compile(r"(^|-)(g?cc|[gc]\+\+|clang(\+\+)?)(-[\d.]+)?$")
_HITS = {"direct_cache_hit", "preprocessed_cache_hit"}
# Counters that say nothing about whether a compile could be cached.
_INCIDENTAL = ("local_storage_", "remote_storage_", "direct_", "preprocessed_", "compile_failed")


def program(module: str) -> str:
    """Return a program that runs `main` of a module in this package, with minimal start-up time."""
    script = LAUNCHER.with_name(module)
    script.parent.mkdir(parents=True, exist_ok=True)
    script.write_text(
        f"#!{sys.executable} -IS\nimport sys\nsys.path.insert(0, {str(HOME / 'lib')!r})\n"
        f"from {__package__}.{module} import main\n"
        # An error such as a full disk should not print a traceback.
        "try:\n    sys.exit(main())\n"
        "except OSError as error:\n    sys.exit(f'vbuild: error: {error}')\n"
    )
    script.chmod(0o755)
    return str(script)


def install_launcher(
    env: dict[str, str],
    settings: CompileSettings,
    nonce: str | None,
    users: Collection[str],
    began: int,
) -> None:
    """Change `env` so that compilers start through the launcher.

    `users` are the names of the variables that the project has set. `began` is the build's start.
    """
    (FOLDER / "digests").mkdir(parents=True)
    CALLS.mkdir()
    (FOLDER / "slot").symlink_to(program("slots"))
    write_script(FOLDER / "rustc-slot", _RUSTC_WRAPPER)
    own_compilers = _write_shims(env, began, cuda=bool(settings.cuda))
    env.update(
        VBUILD_LAUNCHER=program("launcher"),
        VBUILD_SCRATCH=str(FOLDER),
        VBUILD_CALLS=str(CALLS),
        VBUILD_NVCC_SEED="1" if NVCC_TAKES_SEED.exists() else "",
        VBUILD_CCACHE=str(CCACHE),
        VBUILD_ALIASES=" ".join(_aliases()),
        CCACHE_DIR=str(_cache_dir(nonce)),
        CCACHE_TEMPDIR=str(FOLDER / "ccache"),
        CCACHE_PREFIX=str(FOLDER / "slot"),
        CCACHE_STATSLOG=str(FOLDER / "stats"),
        CCACHE_DEPEND="1",
        # With this cache, ccache would take a file's hash without opening it, and so unobserved.
        CCACHE_NOINODECACHE="1",
        CCACHE_PCH_EXTSUM="1",
        CCACHE_COMPILERCHECK="content",
        CCACHE_EXTRAFILES=str(IDENTITY),
        CCACHE_SLOPPINESS="include_file_ctime,include_file_mtime,time_macros",
    )
    env.setdefault("CCACHE_MAXSIZE", "20G")
    env.setdefault("RUSTC_WRAPPER", str(FOLDER / "rustc-slot"))
    # These are in a file, because the environment is part of every command's key.
    remote = "" if nonce else read_secret("ccache-remote").strip()
    usual = {name: value for name, value in env.items() if name not in users}
    (FOLDER / "settings").write_bytes(marshal.dumps((remote, own_compilers, usual)))


_RUSTC_WRAPPER = f"""case "$*" in *--emit=*)
    [ -e {trace.REQUEST}{trace.COMPILER}{trace.COMPILE} ]
    (
        printf '%s\\0rustc' "$PWD"
        case "$*" in *target-cpu=native*) printf '\\0target-cpu=native';; esac
        case "$*" in *--crate-type?cdylib*|*--crate-type?dylib*) printf '\\0-shared';; esac
        echo
    ) >"$(mktemp {CALLS}/XXXXXXXXXX)"
    exec {FOLDER}/slot "$@";;
esac
exec "$@\""""


def _cache_dir(nonce: str | None) -> Path:
    """Return ccache's folder. A nonce selects a throwaway one that only this run's targets use."""
    if not nonce:
        return COMPILER_CACHE
    for older in COMPILER_CACHE.iterdir():
        if older.name != nonce:
            shutil.rmtree(older, ignore_errors=True)
    return COMPILER_CACHE / nonce


def _aliases() -> list[str]:
    return [
        f"{alias}={path}"
        for alias in sorted(ALIASES.iterdir())
        for path in dict.fromkeys((alias.readlink(), alias.resolve()))
    ]


def _write_shims(env: dict[str, str], began: int, *, cuda: bool) -> set[str]:
    """Return the real paths of the image's own compilers, and of the shims that lead to them."""
    own = _own_compilers(began)

    def shim(folder: Path, name: str) -> str:
        if real := shutil.which(name, path=env["PATH"]):
            path = folder / Path(name).name
            write_script(path, f'exec $VBUILD_LAUNCHER {shlex.quote(real)} "$@"')
            own.update([str(path)] if os.path.realpath(real) in own else [])
            return str(path)
        return name

    if env.get("CXX") and cuda:
        env.setdefault("CUDAHOSTCXX", shlex.split(env["CXX"].removeprefix("ccache "))[0])
    for name in _COMPILERS:
        shim(SHIMS, name)
    for variable in ("CC", "CXX"):
        words = [word for word in shlex.split(env.get(variable, "")) if word != "ccache"]
        if words:
            env[variable] = shlex.join([shim(SHIMS / variable, words[0]), *words[1:]])
    # If a project runs `ccache gcc` itself, skip that ccache: the gcc shim already runs ours.
    write_script(SHIMS / "ccache", f'case "$1" in -*) exec {CCACHE} "$@";; esac\nexec "$@"')
    env["PATH"] = f"{SHIMS}:{env['PATH']}"
    return own


def _own_compilers(began: int) -> set[str]:
    """Leave out wrappers, and whatever "before_build" has installed."""
    paths = {Path(path).resolve() for path in map(shutil.which, _COMPILERS) if path}
    named = (path for path in paths if _REAL_COMPILER.search(path.name))
    return {str(path) for path in named if is_elf(path) and path.stat().st_ctime_ns < began}


def statistics() -> tuple[int, int, Counter[str]]:
    """This build's hits and misses, and ccache's reasons for what it could not cache."""
    log = FOLDER / "stats"
    lines = log.read_text(errors="replace").splitlines() if log.exists() else []
    counts = Counter(line for line in lines if not line.startswith("#"))
    hits = sum(counts[name] for name in _HITS) - counts.pop(OUTDATED_HIT, 0)
    misses = counts.pop("cache_miss", 0) + counts.pop("recache", 0)
    troubles = ("remote_storage_error", "remote_storage_timeout")
    # ccache never stores a precompiled header itself, only the objects that use it.
    del counts["could_not_use_precompiled_header"]
    reasons = {k: n for k, n in counts.items() if k in troubles or not k.startswith(_INCIDENTAL)}
    return hits, misses, Counter(reasons)
