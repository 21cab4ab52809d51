"""`vbuild shell`: copy the compile step's mounts into an image, and set its container up."""

import filecmp
import json
import os
import re
import shlex
import shutil
import time
from contextlib import redirect_stdout
from pathlib import Path

from vbuild.common.protocol.arguments import RUN_SECRET, RunLimits
from vbuild.common.protocol.files import only_wheel, remove, walk
from vbuild.common.protocol.redact import SECRETS
from vbuild.common.protocol.settings import MOUNT, SHELL_START, CompileSettings
from vbuild.container.compile import compilers, repositories
from vbuild.container.compile.backend import LOGS, Backend
from vbuild.container.compile.fresh_build import FreshBuild
from vbuild.container.compile.workspace import STATE_FILE, Workspace
from vbuild.container.paths import BIN, BUILD_ROOT, CHECKOUT, COMPILER_CACHE, SCRATCH, SOURCE
from vbuild.container.process import run, write_script
from vbuild.container.reporting import StepError, warn
from vbuild.container.secrets import read_secret

_SAVED = Path("/vbuild/shell")
_MOUNTS = (MOUNT, SOURCE, CHECKOUT)
# A whole cache may have 20 GB, which would take minutes to put into an image.
_CACHE_BYTES = 4 * 2**30
_CONFIG = SCRATCH / "config-settings.json"
_LAST_LOG = BUILD_ROOT / "last-build.log"
_OUTPUT = BUILD_ROOT / "output"
_GIVEN_AGAIN = re.compile(r"(?i).*_PROXY|VBUILD_.*_URL|PIP_.*INDEX_URL|UV_(DEFAULT_)?INDEX")
_GREETING = """
This is where {target} compiles. All here is a copy, which is gone when you leave.
  rebuild                 runs the backend again, and leaves its wheel in {output}
  {tree:<23} the sources, with what the last build made among them
  {work:<23} the build folder of scikit-build-core and meson-python"""


def save() -> None:
    """Copy the compile step's mounts and environment into its layer, without changing a mount."""
    (kept := _SAVED / "build").mkdir(parents=True)
    parts = [BUILD_ROOT / name for name in ("src", "work", LOGS.name, STATE_FILE)]
    for paths, folder in (([*_MOUNTS], _SAVED), (list(filter(Path.exists, parts)), kept)):
        if paths:
            run(["cp", "-a", *paths, folder], "could not copy the build folder")
    _copy_compiler_cache()
    # The container is given its own proxies, URLs and secrets.
    env = {
        name: value
        for name, value in os.environ.items()
        if not (_GIVEN_AGAIN.fullmatch(name) or value.startswith(f"{SECRETS.parent}/"))
    }
    (_SAVED / "environment.json").write_text(json.dumps(env))
    (_SAVED / "limits.json").write_text(read_secret(RUN_SECRET))


def _copy_compiler_cache() -> None:
    """Copy the objects that were used last. The shell gets a copy, so it cannot spoil the cache."""
    cache, room = COMPILER_CACHE, _CACHE_BYTES
    statuses = {name: (cache / name).lstat() for name in walk(cache)}
    (_SAVED / cache.name).mkdir()
    for name in sorted(statuses, key=lambda name: -statuses[name].st_mtime_ns):
        if (room := room - statuses[name].st_size) < 0:
            break
        (copy := _SAVED / cache.name / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(cache / name, copy, follow_symlinks=False)


def enter_shell() -> None:
    """Write the script that gives a shell the backend's environment and folder."""
    os.umask(0o022)
    greets, given = os.environ.pop("VBUILD_GREET", None), set(os.environ)
    os.environ.update({**json.loads((_SAVED / "environment.json").read_bytes()), **os.environ})
    for path in (*_MOUNTS, COMPILER_CACHE):
        remove(path)
        path.parent.mkdir(exist_ok=True)
        path.symlink_to(_SAVED / path.name)
    BUILD_ROOT.mkdir(exist_ok=True)
    build = FreshBuild.in_empty_folder()
    # Only warn, because the user may have opened the shell to debug this very failure.
    try:
        build.run_before_build()
    except StepError as error:
        warn(f"{str(error).splitlines()[0]}, so its exports are missing")
    _restore_last_build(build.workspace)
    backend, _ = build.prepare_backend(RunLimits.from_secret((_SAVED / "limits.json").read_text()))
    try:
        # Hide the output. It is the same in every build, and an error repeats the relevant lines.
        with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
            backend.install_requirements("wheel")
    except StepError as error:
        warn(f"what the backend asks for is not installed: {str(error).splitlines()[0]}")
    _CONFIG.write_text(json.dumps(backend.config))
    write_script(BIN / "rebuild", "exec vbuild-step rebuild")
    _write_start(build, given)
    if greets:
        target, workspace = os.environ["VBUILD_TARGET"], build.workspace
        folders = {"tree": str(workspace.tree), "work": str(workspace.work), "output": _OUTPUT}
        print(_GREETING.format(target=target, **folders))
        print(
            f"  {_LAST_LOG!s:<23} all that the last build printed\n" if _LAST_LOG.exists() else ""
        )


def _restore_last_build(workspace: Workspace) -> None:
    """Restore the last build's files, and make the sources that have changed since newer.

    Call this after "before_build", which must see the same sources as it does in a real build.
    """
    saved = Workspace(_SAVED / "build", workspace.checkout)
    for old_top, top in ((saved.tree, workspace.tree), (saved.work, workspace.work)):
        for name in walk(old_top) if old_top.is_dir() else ():
            old, new = old_top / name, top / name
            if not os.path.lexists(new):
                was_source = top == workspace.tree and name in saved.state.files
                if not (was_source or any(parent.is_file() for parent in new.parents)):
                    new.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(old, new, follow_symlinks=False)
            elif old.is_file() and new.is_file():
                times = old.stat().st_atime_ns, old.stat().st_mtime_ns
                is_same = filecmp.cmp(old, new, shallow=False)
                os.utime(new, ns=times if is_same else (time.time_ns(),) * 2)
    logs = (_SAVED / "build" / LOGS.name).glob("*/log")
    if last := max(logs, key=lambda path: path.stat().st_mtime_ns, default=None):
        shutil.copyfile(last, _LAST_LOG)


def _write_start(build: FreshBuild, given: set[str]) -> None:
    env = {**build.env, "PS1": f"({os.environ['VBUILD_TARGET']}) \\w\\$ "}
    names = [name for name in sorted({*env, *given}) if re.fullmatch(r"[A-Za-z_]\w*", name)]
    lines = [f"export {n}={shlex.quote(env[n])}" if n in env else f"unset {n}" for n in names]
    folder = build.workspace.tree / build.settings.package_dir
    Path(SHELL_START).write_bytes(
        os.fsencode("\n".join([*lines, f"cd {shlex.quote(str(folder))}\n"]))
    )


def rebuild() -> None:
    remove(_OUTPUT)
    _OUTPUT.mkdir()
    tree = BUILD_ROOT / "src" / repositories.read_checkout().prefix
    settings, config = CompileSettings.load(), json.loads(_CONFIG.read_bytes())
    before = compilers.statistics()
    Backend(settings, config, dict(os.environ), RunLimits("shell"), tree, None).build_wheel(_OUTPUT)
    hits, misses = (
        now - then for now, then in zip(compilers.statistics()[:2], before[:2], strict=True)
    )
    print(f"compiler cache: hits {hits}, misses {misses}")
    print(f"Built {only_wheel(_OUTPUT)}. It is not repaired or checked.")
