"""The compile step: from the sources to the backend's own wheel."""

import json
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path

from . import budget, cargo, compilers, environment, requirements
from .backend import Backend
from .blind_spots import REVISION
from .common import LIBRARY_PATH, OUT, SOURCE, remove, say, secret, setting, short_digest
from .sources import Changes
from .toolchain import IDENTITY
from .workspace import PYTHON_FILES, Workspace, describe

ROOT = Path("/build")
LOGS = ROOT / "logs"

# These change how fast or from where a build goes, or are checked by other means.
_NO_INPUT = (
    *(*REVISION, "VBUILD_JOB_MEMORY_GB", "VBUILD_NONCE"),
    *("SSH_AUTH_SOCK", "TRACEPARENT", "TRACESTATE", "HOSTNAME", *budget.JOB_VARIABLES),
)
# These can change with each commit, and mean nothing to the crates that a project depends on.
_PROJECTS_OWN = (*REVISION, "VBUILD_VERSION", "VBUILD_EPOCH")


def build() -> None:
    os.umask(0o022)
    compilers.SCRATCH.mkdir()
    throwaway = bool(setting("VBUILD_NONCE"))
    if throwaway:
        _empty_caches()
    workspace = Workspace(ROOT)
    say("note", "compiling")
    changes = workspace.sync(SOURCE)
    try:
        _build(workspace, changes)
    finally:
        _report_cache()
        if throwaway:
            _empty_caches()
        remove(compilers.SCRATCH)


def _empty_caches() -> None:
    for path in (*ROOT.iterdir(), *cargo.TARGET.iterdir()):
        if path != LOGS:
            remove(path)


def _build(workspace: Workspace, changes: Changes) -> None:
    state, last = workspace.state, workspace.last
    state.inputs = _inputs(workspace)
    incremental = bool(setting("VBUILD_INCREMENTAL"))
    go_on = incremental and environment.keeps_build_folder() and workspace.can_go_on(changes)
    backend, config = _prepare(workspace, clean=not go_on)
    if go_on and state.prepared != last.prepared:
        go_on = False
        backend, config = _prepare(workspace, clean=True)
    if last.files and (reasons := [*describe(changes), *_other_reasons(workspace)]):
        say("note", "rebuilding: " + "; ".join(reasons))
    fresh_cargo = _prepare_cargo(workspace, changes, incremental=incremental)
    state.shipped = last.shipped
    OUT.mkdir(parents=True, exist_ok=True)
    try:
        wheel = backend.build_wheel(OUT, config)
        (OUT / LIBRARY_PATH).write_text(backend.env.get("LD_LIBRARY_PATH", ""))
        with zipfile.ZipFile(wheel) as archive:
            state.shipped = [name for name in archive.namelist() if name.endswith(PYTHON_FILES)]
    finally:
        workspace.save()
    from_nothing = not go_on and (fresh_cargo or not setting("VBUILD_RUST_VERSION"))
    if from_nothing and not compilers.was_called():
        say(
            "warning",
            "THIS BUILD CALLED NO COMPILER, so no binary in the wheel was built from the sources\n"
            "Some setup.py files download a released wheel unless a variable forces a build: "
            'look for one, and set it in "env".',
        )


def _counts(name: str) -> bool:
    return name not in _NO_INPUT and not name.upper().endswith("_PROXY") and "OTEL_" not in name


def _inputs(workspace: Workspace) -> dict[str, str]:
    """As digests: the state outlives the build, and a variable may hold a credential."""
    names = [*filter(_counts, os.environ), *workspace.marks().intersection(REVISION)]
    return {
        **{name: short_digest(setting(name)) for name in names},
        # A link that leads elsewhere shows a build tool a file with an old time.
        "links": short_digest(json.dumps(workspace.links())),
        **json.loads(IDENTITY.read_text()),
        "layer": requirements.LAYER_ID.read_text(),
    }


def _prepare(workspace: Workspace, *, clean: bool) -> tuple[Backend, dict[str, object]]:
    """Do all that comes before the backend's `build_wheel`."""
    state = workspace.state
    if clean:
        workspace.clean()
    given = environment.base_environment()
    env = environment.before_build(given, workspace.tree)
    exports = {f"${k}": short_digest(v) for k, v in env.items() if v != given.get(k) and _counts(k)}
    plan = compilers.size_build(env)
    compilers.install_launcher(env, workspace.tree, {n: r.marks for n, r in state.files.items()})
    if "setuptools_scm" in requirements.installed():
        environment.offer_file_list(env, (workspace.tree / name for name in state.files))
    config = environment.config_settings(workspace.work, plan.processes)
    folder = workspace.tree / setting("VBUILD_PACKAGE_DIR")
    backend = Backend(folder, env, _log_file(), workspace.tree)
    state.requires = backend.requires(config) if clean else workspace.last.requires
    # This target's own cache: a shared one would stay locked for the whole compile.
    cache = ("--cache-dir", str(ROOT / "uv"))
    requirements.install("what the backend asks for", state.requires, *cache)
    state.prepared = {**requirements.installed(), **exports}
    return backend, config


def _log_file() -> Path:
    """BuildKit clips a long log, so the whole one is kept here for vbuild to fetch."""
    LOGS.mkdir(exist_ok=True)
    for old in sorted(LOGS.iterdir(), key=lambda path: path.stat().st_mtime)[:-3]:
        old.unlink()
    return LOGS / str(json.loads(secret("vbuild-run") or "{}").get("id", os.urandom(4).hex()))


def _prepare_cargo(workspace: Workspace, changes: Changes, *, incremental: bool) -> bool:
    """Say whether cargo starts from nothing, as it must when more than the sources changed."""
    state = workspace.state
    shared = {name: value for name, value in state.inputs.items() if name not in _PROJECTS_OWN}
    inputs = short_digest(json.dumps([shared, state.prepared], sort_keys=True))
    fresh = cargo.reset_unless(inputs, keep=incremental)
    workspace.rerun_cargo_scripts(changes)
    return fresh


def _other_reasons(workspace: Workspace) -> Iterator[str]:
    """What only the container can know. vbuild itself names the settings that changed."""
    old, new = workspace.last, workspace.state
    for tool in ("gcc", "nvcc"):
        if old.inputs.get(tool) != new.inputs.get(tool):
            yield f"{tool} changed"
    for name in sorted(old.prepared.keys() & new.prepared.keys() - {"torch"}):
        before, after = old.prepared[name], new.prepared[name]
        if before != after:
            yield f"{name} changed" if name[0] == "$" else f"{name} {before} \u2192 {after}"


def _report_cache() -> None:
    hits, misses, reasons = compilers.statistics()
    say("note", f"compiler cache: hits {hits}, misses {misses}")
    remote = sum(reasons.pop(name) for name in list(reasons) if name.startswith("remote_"))
    if remote:
        say("warning", f"ccache's remote storage failed {remote} times: check --ccache-remote")
    if reasons:
        why = ", ".join(f"{name.replace('_', ' ')} ({n})" for name, n in reasons.most_common())
        say("warning", f"ccache could not cache {reasons.total()} of the compiles: {why}")
